# Two replicas on PostgreSQL, behind nginx. docs/install.md says what .env, tls.crt and tls.key hold.
name: patchbay

x-locked: &locked
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  <<: *locked
  build: { context: ../.., dockerfile: examples/Dockerfile }
  command: [serve, --listen, ":7433", --public-url, "${PUBLIC_URL:?}", --log-format, json]
  environment:
    PATCHBAY_DATABASE: postgres://patchbay:${POSTGRES_PASSWORD:?}@postgres:5432/patchbay?sslmode=disable
    PATCHBAY_KEY: ${PATCHBAY_KEY:?}
    PATCHBAY_ADMIN_TOKEN: ${PATCHBAY_ADMIN_TOKEN:?}
  tmpfs: ["/tmp:exec", "/home/patchbay:exec,uid=10001,gid=10001"]
  stop_grace_period: 40s # above --drain-timeout
  networks: [default, database]
  depends_on:
    postgres: { condition: service_healthy }

services:
  patchbay-0:
    <<: *replica
    volumes: ["patchbay-0:/var/lib/patchbay"]

  patchbay-1:
    <<: *replica
    volumes: ["patchbay-1:/var/lib/patchbay"]

  postgres:
    <<: *locked
    image: postgres:17
    user: postgres
    environment:
      POSTGRES_USER: patchbay
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, patchbay]
      interval: 2s
      start_period: 1m

  nginx:
    <<: *locked
    image: nginx:stable
    user: ${TLS_OWNER:?} # who may read tls.key
    entrypoint: [nginx, -e, stderr, -c, /etc/patchbay/nginx.conf, -g, "daemon off;"]
    ports: ["${PUBLISH:-127.0.0.1:8443}:8443"]
    volumes: ["./nginx.conf:/etc/patchbay/nginx.conf:ro"]
    secrets:
      - { source: certificate, target: /etc/tls/tls.crt }
      - { source: key, target: /etc/tls/tls.key }
    tmpfs: [/tmp]
    stop_grace_period: 30s
    depends_on: # nginx looks the names up only when it starts
      patchbay-0: { condition: service_healthy, restart: true }
      patchbay-1: { condition: service_healthy, restart: true }

secrets:
  certificate: { file: ./tls.crt }
  key: { file: ./tls.key }

networks:
  database: { internal: true }

volumes:
  patchbay-0:
  patchbay-1:
  postgres:
