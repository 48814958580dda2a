# Three nodes on one PostgreSQL, on ports 7433 to 7435. Set the variables below, and then: docker compose up --build
name: broodline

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

  node:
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
    ports:
      - 127.0.0.1:7433-7435:7433
    deploy:
      replicas: 3
    depends_on:
      database:
        condition: service_healthy
    init: true
    restart: unless-stopped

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
