<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>io.farpoint</groupId>
  <artifactId>farpoint</artifactId>
  <version>0.2.0</version>
  <description>Put, get and flush between processes, over UCX</description>

  <properties>
    <!-- Meson builds the native libraries and the Javadoc; `./dev build` puts them here. -->
    <farpoint.build>${project.basedir}/../../build/lib/java</farpoint.build>
    <farpoint.architecture>${os.arch}</farpoint.architecture>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <version>5.9.2</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.junit.platform</groupId>
      <artifactId>junit-platform-launcher</artifactId>
      <version>1.9.2</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <resources>
      <resource>
        <directory>${farpoint.build}</directory>
        <targetPath>io/farpoint/native/${farpoint.architecture}</targetPath>
        <includes>
          <include>libfarpoint_*.so</include>
        </includes>
      </resource>
    </resources>
    <plugins>
      <plugin>
        <groupId>org.codehaus.mojo</groupId>
        <artifactId>build-helper-maven-plugin</artifactId>
        <version>3.4.0</version>
        <executions>
          <execution>
            <goals>
              <goal>add-source</goal>
              <goal>attach-artifact</goal>
            </goals>
            <configuration>
              <sources>
                <source>module</source>
              </sources>
              <artifacts>
                <artifact>
                  <file>${farpoint.build}/farpoint-sources.jar</file>
                  <classifier>sources</classifier>
                </artifact>
                <artifact>
                  <file>${farpoint.build}/farpoint-javadoc.jar</file>
                  <classifier>javadoc</classifier>
                </artifact>
              </artifacts>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.11.0</version>
        <configuration>
          <!-- The tests run on the class path, where they reach io.farpoint.internal. -->
          <useModulePath>false</useModulePath>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.2.5</version>
        <configuration>
          <useModulePath>false</useModulePath>
          <argLine>-Xcheck:jni -Xms64m -Xmx64m -XX:MaxDirectMemorySize=1g -XX:+AlwaysPreTouch
            -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.library.path=${farpoint.build}</argLine>
          <systemPropertyVariables>
            <farpoint.build>${farpoint.build}</farpoint.build>
          </systemPropertyVariables>
        </configuration>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>x86_64</id>
      <activation>
        <os>
          <arch>amd64</arch>
        </os>
      </activation>
      <properties>
        <farpoint.architecture>x86_64</farpoint.architecture>
      </properties>
    </profile>
  </profiles>
</project>
