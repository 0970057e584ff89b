# `goreleaser release --clean` at a tag, or with --snapshot at any commit, fills .build/dist. It publishes nothing.
version: 2
project_name: patchbay
dist: .build/dist

before:
  hooks:
    - go run ./packaging/manual .build/share

env:
  - CGO_ENABLED=0

builds:
  - main: ./cmd/patchbay
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X patchbay/internal/buildinfo.release=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    format_overrides:
      - { goos: windows, formats: [zip] }
    wrap_in_directory: true
    files:
      - LICENSE
      - README.md
      - CHANGELOG.md
      - docs
      - examples/patchbay.yaml
      - examples/flows
      - { src: .build/share/completions/*, dst: completions }
      - { src: .build/share/patchbay.1.gz, strip_parent: true }

nfpms:
  - formats: [deb]
    section: net
    license: Apache-2.0
    maintainer: '{{ envOrDefault "DEB_MAINTAINER" "Patchbay" }}'
    description: |-
      gateway for the Model Context Protocol
      Patchbay gives each AI agent the MCP servers you choose, and only the tools
      you grant. The agent never holds a server's credentials, and every call is
      on record.
    recommends: [ca-certificates]
    suggests: [apparmor]
    contents:
      # Not in /etc/apparmor.d, where an older parser would fail on it at each boot. postinst links it there.
      - { src: internal/sandbox/patchbay.apparmor, dst: /usr/share/patchbay/patchbay.apparmor, file_info: &readable { mode: 0644 } }
      - { src: .build/share/patchbay.1.gz, dst: /usr/share/man/man1/patchbay.1.gz, file_info: *readable }
      - { src: .build/share/completions/patchbay.bash, dst: /usr/share/bash-completion/completions/patchbay, file_info: *readable }
      - { src: .build/share/completions/_patchbay, dst: /usr/share/zsh/vendor-completions/_patchbay, file_info: *readable }
      - { src: .build/share/completions/patchbay.fish, dst: /usr/share/fish/vendor_completions.d/patchbay.fish, file_info: *readable }
      - { src: LICENSE, dst: /usr/share/doc/patchbay/copyright, file_info: *readable }
      - { src: docs/*.md, dst: /usr/share/doc/patchbay/, file_info: *readable }
    scripts:
      postinstall: packaging/deb/postinst
      postremove: packaging/deb/postrm
    deb:
      triggers:
        # AppArmor may be installed or upgraded later.
        interest_noawait: [/etc/apparmor.d/abi]

checksum:
  name_template: checksums.txt

changelog:
  disable: true

release:
  disable: true
