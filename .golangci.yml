version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    # The import rules of docs/architecture.md.
    depguard:
      rules:
        no-beam:
          files: ["**/internal/archive/**", "**/internal/client/**", "**/internal/message/**", "**/internal/metrics/**", "**/internal/lifecycle/**", "**/internal/testkit/**"]
          deny:
            - {pkg: github.com/apache/beam, desc: this layer works without Beam}
            - {pkg: github.com/beampubsub/beampubsub/internal/beam, desc: this layer works without Beam}
            - {pkg: github.com/beampubsub/beampubsub/internal/flink, desc: this layer works without Beam}
        internal-looks-down:
          files: ["**/internal/**", "!**/cmd/**", "!$test"]
          deny:
            - {pkg: github.com/beampubsub/beampubsub/connector/, desc: internal packages may import only the shared types of package connector}
            - {pkg: github.com/beampubsub/beampubsub/pipelines, desc: pipelines imports the internal packages}
        transforms-look-down:
          files: ["**/connector/**", "!$test"]
          deny:
            - {pkg: github.com/beampubsub/beampubsub/pipelines, desc: transforms work under any launcher}
            - {pkg: github.com/beampubsub/beampubsub/internal/flink, desc: transforms work on any runner}
            - {pkg: github.com/beampubsub/beampubsub/internal/testkit, desc: the test kit stays out of users' binaries}
        metrics-decide-nothing:
          files: ["**/internal/metrics/**"]
          deny:
            - {pkg: github.com/beampubsub/beampubsub/internal/, desc: package metrics only counts}
        standard-library-only:
          files: ["**/shutdown/**", "!$test"]
          list-mode: strict
          allow: [$gostd]
    forbidigo:
      analyze-types: true
      forbid:
        - {pattern: '^subscriber\.Subscriber\.(Ack|Nack|StartOver)$', msg: package acks decides every ack and nack}
        - {pattern: '^time\.Sleep$', msg: "tests wait for a condition, or use testing/synctest"}
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      - {path: ^internal/(read/acks|client/subscriber)/, linters: [forbidigo]}
      # Only tests may not sleep, and those of internal packages do so on synctest's clock.
      - {path-except: _test\.go$, linters: [forbidigo], text: time\.Sleep}
      - {path: ^internal/, linters: [forbidigo], text: time\.Sleep}
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
