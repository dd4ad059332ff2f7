<?xml version="1.0" encoding="UTF-8"?>
<!-- Only fetches what the benchmark needs; `run` compiles it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>io.farpoint</groupId>
  <artifactId>farpoint-bench</artifactId>
  <version>0.2.0</version>
  <packaging>pom</packaging>

  <properties>
    <!-- JUCX needs a UCX that is no older than itself. -->
    <jucx.version>1.12.1</jucx.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.openjdk.jmh</groupId>
      <artifactId>jmh-generator-annprocess</artifactId>
      <version>1.37</version>
    </dependency>
    <dependency>
      <groupId>org.openucx</groupId>
      <artifactId>jucx</artifactId>
      <version>${jucx.version}</version>
    </dependency>
  </dependencies>
</project>
