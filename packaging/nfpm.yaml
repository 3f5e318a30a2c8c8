# packaging/build runs nfpm on this, from the root of the checkout.
name: heddle
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: The Heddle project
homepage: https://github.com/heddle-scheduler/heddle
description: |
  Cluster resource manager for batch jobs, MPI and training gangs, and services
  One program is the manager, the agent and the commands that users type.
depends: [passwd]
recommends: [bash-completion]
suggests: [runc]
umask: 0o022
contents:
  - {src: "${PROGRAM}", dst: /usr/bin/heddle, expand: true, file_info: {mode: 0755}}
  - {src: packaging/systemd/*, dst: /lib/systemd/system/}
  - {src: packaging/default, dst: /etc/default/heddle, type: config}
  - {src: packaging/needrestart.conf, dst: /etc/needrestart/conf.d/heddle.conf, type: config}
  - {dst: /etc/heddle, type: dir, file_info: {mode: 0755}}
  - {dst: /var/lib/heddle, type: dir, file_info: {mode: 0755}}
  - {src: "${COMPLETIONS}/bash", dst: /usr/share/bash-completion/completions/heddle, expand: true}
  - {src: "${COMPLETIONS}/zsh", dst: /usr/share/zsh/vendor-completions/_heddle, expand: true}
  - {src: "${COMPLETIONS}/fish", dst: /usr/share/fish/vendor_completions.d/heddle.fish, expand: true}
  - {src: README.md, dst: /usr/share/doc/heddle/README.md}
  - {src: docs, dst: /usr/share/doc/heddle/docs, type: tree}
  # The manual links to these.
  - {src: examples, dst: /usr/share/doc/heddle/examples, type: tree}
  - {src: api/heddle/v1/*.proto, dst: /usr/share/doc/heddle/api/heddle/v1/}
  - {src: client/example*_test.go, dst: /usr/share/doc/heddle/client/}
scripts:
  postinstall: packaging/scripts/postinst
  preremove: packaging/scripts/prerm
  postremove: packaging/scripts/postrm
deb:
  compression: gzip
