<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.daphnis</groupId>
    <artifactId>daphnis-parent</artifactId>
    <version>0.2.0</version>
  </parent>
  <artifactId>daphnis-conformance</artifactId>

  <properties>
    <main.class>io.daphnis.conformance.ConformanceWorker</main.class>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.daphnis</groupId>
      <artifactId>daphnis-worker</artifactId>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-shade-plugin</artifactId>
      </plugin>
    </plugins>
  </build>
</project>
