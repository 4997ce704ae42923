# From the root of the repository: docker build -f deploy/Dockerfile -t daphnis .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --release --locked --package daphnis

# Jobs run in this image, so it has a shell and a package manager to build on.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home daphnis \
    && install -d -o daphnis -g daphnis /var/lib/daphnis
COPY --from=build /source/target/release/daphnis /usr/local/bin/daphnis

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /home/daphnis
# Below the volume, whose own folder may belong to root.
ENV DAPHNIS_DATA_DIR=/var/lib/daphnis/data
# As PID 1 the supervisor reaps orphans itself, and if it dies the kernel ends every job.
ENTRYPOINT ["daphnis"]
CMD ["--help"]
