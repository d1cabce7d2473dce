version: "2"

run:
  allow-parallel-runners: true
  relative-path-mode: wd
  # The tag of the tests in the patched Kubernetes tree. It is set for every run, since runs with other tags share no cache.
  build-tags: [unstick]

linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    errcheck:
      exclude-functions:
        # Closing what was only read loses nothing. Code that writes checks its Close.
        - (*os.File).Close
    testifylint:
      disable:
        - require-error
  exclusions:
    rules:
      - path: _test\.go
        linters: [unparam]
      # Kubernetes groups its imports in its own way.
      - path: ^_build/kubelet/
        linters: [goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/unstick/unstick
