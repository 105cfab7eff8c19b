# All modules use this file: golangci-lint finds it from hack/ too.
version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nilnesserr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    govet:
      enable:
        - nilness
        - unusedwrite
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      # Errors from Close and from printing.
      - std-error-handling
    rules:
      # Stock still writes these fields, and other programs still read them.
      - linters: [staticcheck]
        text: "SA1019: .* when support for v1beta1 will be dropped"

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/tether/tether

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
