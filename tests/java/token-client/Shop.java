import com.alibaba.csp.sentinel.EntryType;
import com.alibaba.csp.sentinel.SphU;
import com.alibaba.csp.sentinel.cluster.ClusterStateManager;
import com.alibaba.csp.sentinel.cluster.client.TokenClientProvider;
import com.alibaba.csp.sentinel.cluster.client.config.*;
import com.alibaba.csp.sentinel.cluster.client.handler.*;
import com.alibaba.csp.sentinel.cluster.response.ClusterResponse;
import com.alibaba.csp.sentinel.slots.block.BlockException;
import com.alibaba.csp.sentinel.slots.block.flow.*;
import io.netty.channel.*;
import java.nio.file.*;
import java.util.List;

/** A Java service on the token server at the port in its argument. It makes its calls once the file `go` exists. */
public class Shop {
    public static void main(String[] args) throws Exception {
        // Its own count is zero, so a call passes only on the server's word.
        var rule = new FlowRule("orders").setClusterMode(true).setClusterConfig(new ClusterFlowConfig().setFlowId(1L));
        FlowRuleManager.loadRules(List.of(rule));
        ClusterClientConfigManager.applyNewAssignConfig(new ClusterClientAssignConfig("127.0.0.1", Integer.parseInt(args[0])));
        ClusterClientConfigManager.applyNewConfig(new ClusterClientConfig().setRequestTimeout(30_000));
        ClusterStateManager.applyState(ClusterStateManager.CLUSTER_CLIENT);
        var client = TokenClientProvider.getClient();
        while (!Files.exists(Path.of("go"))) Thread.sleep(10);
        holdEarlyAnswers((Channel) field(field(client, "transportClient"), "channel"));

        int orders = 0, users = 0, searches = 0;
        for (int call = 0; call < 60; call++) {
            try (var entry = SphU.entry("orders", EntryType.IN)) {
                orders++;
            } catch (BlockException refused) {
                // Only the calls that pass are counted.
            }
            if (client.requestParamToken(2L, 1, List.<Object>of(42L)).getStatus() == 0) users++;
            if (client.requestToken(3L, 1, false).getStatus() == 0) searches++;
        }
        System.out.println("admitted " + orders + " " + users + " " + searches);
        System.out.println("done");
        Thread.sleep(Long.MAX_VALUE);
    }

    /** The client sends a request before it notes that it awaits the answer, and drops one that comes in between. */
    static void holdEarlyAnswers(Channel channel) {
        var reader = channel.pipeline().context(TokenClientHandler.class).name();
        channel.pipeline().addBefore(reader, "hold", new ChannelInboundHandlerAdapter() {
            @Override
            public void channelRead(ChannelHandlerContext context, Object message) {
                var answer = (ClusterResponse<?>) message;
                while (answer.getType() != 0 && TokenClientPromiseHolder.getEntry(answer.getId()) == null) Thread.yield();
                context.fireChannelRead(message);
            }
        });
    }

    static Object field(Object owner, String name) throws ReflectiveOperationException {
        var field = owner.getClass().getDeclaredField(name);
        field.setAccessible(true);
        return field.get(owner);
    }
}
