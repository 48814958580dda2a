# Three nodes on one PostgreSQL, on ports 7433 to 7435. Set the variables below, and then: docker compose up --build
# It needs Compose 2.23.1 or later, for the inline config.
name: broodline

x-node: &node
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  command: [--config, /etc/broodline.toml, serve, --listen, "0.0.0.0:7433"]
  environment:
    BROODLINE_TOKEN: ${BROODLINE_TOKEN:?choose a token for the API}
    OPENAI_API_KEY: ${OPENAI_API_KEY:?give the key for the model in this file}
    PGPASSWORD: ${PGPASSWORD}
  configs:
    - source: broodline
      target: /etc/broodline.toml
  volumes:
    - workspace:/workspace
    - state:/var/lib/broodline
  depends_on:
    database:
      condition: service_healthy
  init: true
  restart: unless-stopped

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: broodline
      POSTGRES_PASSWORD: ${PGPASSWORD:?choose a password for the database}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30
    restart: unless-stopped

  # Each node has a port of its own, since replicas that start together race for the ports of a range.
  node-1:
    <<: *node
    ports: ["127.0.0.1:7433:7433"]
  node-2:
    <<: *node
    ports: ["127.0.0.1:7434:7433"]
  node-3:
    <<: *node
    ports: ["127.0.0.1:7435:7433"]

configs:
  broodline:
    content: |
      store = "postgres://broodline@database/broodline"
      workspace = "/workspace"
      model = "openai/gpt-5.2"

volumes:
  database:
  state:
  workspace:
