# Builds one static Go program into an image that holds nothing else but
# certificates. docs/deploying.md has the commands.
ARG GO_IMAGE=golang:1.26

FROM ${GO_IMAGE} AS build
# MODULE is the folder of a go.mod, from the build context. PACKAGE is a main package of it.
ARG MODULE=.
ARG PACKAGE=./cmd/beampubsub
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 go build -C "${MODULE}" -trimpath -o /image/pipeline "${PACKAGE}" \
    && mkdir -m 1777 /image/tmp && mkdir /state

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /image/ /
COPY --from=build --chown=65532:65532 /state /var/lib/beampubsub
USER 65532:65532
# Beam panics at start unless Go can name the user, and there is no /etc/passwd here.
ENV USER=pipeline HOME=/tmp
# Not BEAMPUBSUB_STATE_DIR: a folder named by that must work, and the file system may be read-only.
ENV STATE_DIRECTORY=/var/lib/beampubsub
# No shell stands in between, so SIGTERM reaches the program and starts its graceful stop.
ENTRYPOINT ["/pipeline"]
