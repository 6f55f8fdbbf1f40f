# From the project's root: docker build -f docker/Dockerfile -t gradus .
FROM debian:bookworm-slim AS build
WORKDIR /source
COPY dev ./
RUN bash -c 'source ./dev && need "${build_packages[@]}" dpkg-dev file'
COPY CMakeLists.txt README.md ./
COPY core core
COPY proto proto
COPY server server
COPY client client
COPY docker/gradus-server.service docker/
RUN cmake -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" \
        -DGRADUS_TESTS=OFF && ninja -C build -j "$(nproc)" package

FROM debian:bookworm-slim
# The package knows which libraries it needs.
COPY --from=build /source/build/gradus_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/gradus_*.deb \
    && rm -r /tmp/gradus_*.deb /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/gradus gradus && chmod 700 /var/lib/gradus
USER 10001
# The store goes in /var/lib/gradus, unless GRADUS_POSTGRES is set. On this address the server starts
# only with TLS and authentication, or with GRADUS_INSECURE=true.
ENV XDG_STATE_HOME=/var/lib GRADUS_LISTEN=0.0.0.0:50051 GRADUS_HEALTH=127.0.0.1:50052
VOLUME /var/lib/gradus
EXPOSE 50051
HEALTHCHECK --interval=10s --timeout=8s --start-period=10s \
    CMD ["gradus", "--server", "127.0.0.1:50052", "--tls-ca", "", "health"]
ENTRYPOINT ["gradus-server"]
