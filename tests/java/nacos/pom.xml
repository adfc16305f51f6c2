<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>test</groupId><artifactId>nacos-peer</artifactId><version>0</version>
  <!-- Without the BOM, Maven picks Spring jars of mixed versions and the server fails to start. -->
  <dependencyManagement><dependencies>
    <dependency><groupId>org.springframework</groupId><artifactId>spring-framework-bom</artifactId><version>6.2.10</version><type>pom</type><scope>import</scope></dependency>
  </dependencies></dependencyManagement>
  <dependencies>
    <dependency><groupId>io.github.pig-mesh.nacos</groupId><artifactId>nacos-server</artifactId><version>3.1.0-bugfix</version></dependency>
  </dependencies>
</project>
