import com.alibaba.nacos.NacosServerBasicApplication;
import com.alibaba.nacos.NacosServerWebApplication;
import com.alibaba.nacos.core.listener.startup.NacosStartUpManager;
import com.alibaba.nacos.sys.env.DeploymentType;
import com.alibaba.nacos.sys.env.EnvUtil;
import io.grpc.ServerBuilder;
import io.grpc.ServerProvider;
import io.grpc.ServerRegistry;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import java.net.InetSocketAddress;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.builder.SpringApplicationBuilder;

/** Starts Nacos 3's server without its console. The server jar has no main class. */
public class NacosPeer {
    public static void main(String[] args) {
        // JRaft listens on every interface and has no setting for it.
        ServerRegistry.getDefaultRegistry().register(new ServerProvider() {
            protected boolean isAvailable() { return true; }
            protected int priority() { return 10; }
            protected ServerBuilder<?> builderForPort(int port) {
                return NettyServerBuilder.forAddress(new InetSocketAddress("127.0.0.1", port));
            }
        });
        EnvUtil.setDeploymentType(DeploymentType.SERVER);
        NacosStartUpManager.start("core");
        var core = new SpringApplicationBuilder(NacosServerBasicApplication.class)
            .web(WebApplicationType.NONE).run(args);
        NacosStartUpManager.start("web");
        new SpringApplicationBuilder(NacosServerWebApplication.class).parent(core).run(args);
    }
}
