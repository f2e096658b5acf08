# UNTESTED: this file has never been built or run. The package that it unpacks is tested.
#
#   make package
#   docker build -f packaging/Dockerfile -t precis build
#   docker run -p 127.0.0.1:9095:9095 -v precis:/data precis --upstream http://prometheus:9090
FROM debian:12-slim AS unpacked
COPY precis-*-linux-*.tar.gz /precis.tar.gz
RUN mkdir /opt/precis && tar -xzf /precis.tar.gz -C /opt/precis --strip-components 1

FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
  && install -d -o 65534 -g 65534 /data
COPY --from=unpacked /opt/precis /opt/precis
ENV PATH=/opt/precis/bin:$PATH
USER 65534:65534
VOLUME /data
EXPOSE 9095
ENTRYPOINT ["precis", "serve", "--listen", "0.0.0.0:9095", "--data-dir", "/data"]
