version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    misspell:
      ignore-rules: [cancelled, dialled]
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,testing.TB" }]
        - name: error-naming
        - name: indent-error-flow
        - name: receiver-naming
        - name: unused-parameter
        - name: var-naming
    # Imports point one way. Each rule names the packages of this module that a layer may use.
    depguard:
      rules:
        wire:
          files: ["**/internal/{secret,mcp,expr,buildinfo,home,sandbox}/*.go", "!$test"]
          list-mode: lax
          deny: [{ pkg: patchbay/, desc: imports point down }]
        model:
          files: ["**/internal/{config,audit,netguard,bridge}/*.go", "!$test"]
          list-mode: lax
          allow: [patchbay/internal/secret, patchbay/internal/mcp, patchbay/internal/expr, patchbay/internal/buildinfo]
          deny: [{ pkg: patchbay/, desc: imports point down }]
        approval:
          files: ["**/internal/{approval,webhook,trust}/*.go", "!$test"]
          list-mode: lax
          allow: [patchbay/internal/mcp, patchbay/internal/config, patchbay/internal/netguard]
          deny: [{ pkg: patchbay/, desc: imports point down }]
        telemetry:
          files: ["**/internal/telemetry/*.go", "!$test"]
          list-mode: lax
          allow: [patchbay/internal/mcp, patchbay/internal/buildinfo, patchbay/internal/audit, patchbay/internal/netguard]
          deny: [{ pkg: patchbay/, desc: imports point down }]
        fleet:
          files: ["**/internal/{yamlfile,preset,skill,manifest,clients}/*.go", "!$test"]
          list-mode: lax
          allow: [patchbay/internal/secret, patchbay/internal/mcp, patchbay/internal/config, patchbay/internal/yamlfile, patchbay/internal/preset, patchbay/internal/flow]
          deny: [{ pkg: patchbay/, desc: imports point down }]
        oauth:
          files: ["**/internal/oauth/*.go", "!$test"]
          list-mode: lax
          allow: [patchbay/internal/secret, patchbay/internal/mcp, patchbay/internal/buildinfo, patchbay/internal/config, patchbay/internal/netguard, patchbay/internal/bridge]
          deny: [{ pkg: patchbay/, desc: imports point down }]
        edges:
          files: ["**/internal/{store,upstream}/*.go", "!$test"]
          list-mode: lax
          allow:
            - patchbay/internal/secret
            - patchbay/internal/mcp
            - patchbay/internal/buildinfo
            - patchbay/internal/config
            - patchbay/internal/audit
            - patchbay/internal/netguard
            - patchbay/internal/bridge
            - patchbay/internal/oauth
            - patchbay/internal/sandbox
          deny: [{ pkg: patchbay/, desc: imports point down }]
        gateway:
          files: ["**/internal/{gateway,endpoint,connector,shim}/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: patchbay/internal/store, desc: calls never touch the database }
            - { pkg: patchbay/internal/admin, desc: imports point down }
            - { pkg: patchbay/internal/api, desc: imports point down }
            - { pkg: patchbay/internal/daemon, desc: imports point down }
            - { pkg: patchbay/internal/cli, desc: imports point down }
        flow:
          files: ["**/internal/flow/*.go", "!$test"]
          list-mode: lax
          allow: [patchbay/internal/connector, patchbay/internal/approval, patchbay/internal/expr, patchbay/internal/config, patchbay/internal/audit, patchbay/internal/secret, patchbay/internal/yamlfile]
          deny: [{ pkg: patchbay/, desc: a flow sees connectors and no protocol }]
        admin:
          files: ["**/internal/{admin,api}/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: patchbay/internal/endpoint, desc: admins reach servers through the gateway }
            - { pkg: patchbay/internal/daemon, desc: imports point down }
            - { pkg: patchbay/internal/cli, desc: imports point down }
        console:
          files: ["**/internal/console/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: patchbay/internal/store, desc: pages go through admin }
            - { pkg: patchbay/internal/daemon, desc: imports point down }
            - { pkg: patchbay/internal/cli$, desc: imports point down }
        product:
          files: ["**/internal/**/*.go", "**/cmd/**/*.go", "!$test"]
          list-mode: lax
          deny: [{ pkg: github.com/modelcontextprotocol/go-sdk, desc: the SDK is a test peer; its types drop unknown fields }]
  exclusions:
    presets: [std-error-handling]
    paths: [node_modules]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
