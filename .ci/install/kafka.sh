#!/bin/sh
# Installs Apache Kafka's jars from Maven Central, for tests/support/kafka.py.
set -eu

version=4.1.1
home="${XDG_CACHE_HOME:-$HOME/.cache}/trunkline/kafka"

if ! command -v java >/dev/null || ! command -v mvn >/dev/null; then
    "$(dirname "$0")/../apt-install" default-jdk-headless maven
fi
[ "$(cat "$home/version" 2>/dev/null)" = "$version" ] && exit 0

rm -rf "$home"
mkdir -p "$home"
cat >"$home/pom.xml" <<POM
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>trunkline</groupId>
  <artifactId>kafka-for-tests</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>$version</version>
    </dependency>
  </dependencies>
</project>
POM
mvn -q -B -f "$home/pom.xml" \
    org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies \
    -DoutputDirectory="$home/lib"
echo "$version" >"$home/version"
