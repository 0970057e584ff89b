# From the repository's root: docker build -f examples/Dockerfile -t patchbay .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
COPY cmd cmd
COPY internal internal
ARG TARGETOS TARGETARCH VERSION
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X patchbay/internal/buildinfo.release=$VERSION" -o /patchbay ./cmd/patchbay

FROM debian:trixie-slim
# The init and the health check are given the container's secrets. Linux hides the environment of a program
# that its user may run but not read.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl tini && rm -rf /var/lib/apt/lists/* \
    && chmod 711 /usr/bin/tini /usr/bin/curl \
    && useradd --uid 10001 --user-group --create-home patchbay \
    && install -d -o patchbay -g patchbay /var/lib/patchbay
COPY --from=build /patchbay /usr/bin/patchbay
USER 10001:10001
WORKDIR /home/patchbay
# Below the mount point, so that the gateway makes the folder itself, with its own owner and mode.
ENV PATCHBAY_HOME=/var/lib/patchbay/data
VOLUME /var/lib/patchbay
EXPOSE 7433
HEALTHCHECK --interval=5s CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:7433/readyz"]
# tini reaps what servers leave behind.
ENTRYPOINT ["tini", "--", "patchbay"]
CMD ["serve", "--log-format", "json"]
