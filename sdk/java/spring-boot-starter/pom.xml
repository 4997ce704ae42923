<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.daphnis</groupId>
    <artifactId>daphnis-parent</artifactId>
    <version>0.2.0</version>
  </parent>
  <artifactId>daphnis-spring-boot-starter</artifactId>

  <description>Runs the methods of a Spring Boot 3 or 4 application's beans as Daphnis handlers.</description>

  <properties>
    <maven.compiler.release>17</maven.compiler.release>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.daphnis</groupId>
      <artifactId>daphnis-worker</artifactId>
    </dependency>
    <!-- The application brings its own version, so one jar serves Spring Boot 3 and 4. -->
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot</artifactId>
      <version>${spring-boot-3.version}</version>
      <scope>provided</scope>
    </dependency>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
    </dependency>
  </dependencies>
</project>
