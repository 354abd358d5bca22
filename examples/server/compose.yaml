# Two servers, on ports 2026 and 2027. This file has never been run. See docs/server.md.
#
#   export POSTGRES_PASSWORD=... GOOGLE_API_KEY=... GRAPHTROUPE_SERVER_TOKENS=USER:TOKEN
#   docker compose -f examples/server/compose.yaml up
services:
  server:
    build:
      context: ../..
      dockerfile_inline: |
        FROM python:3.12-slim
        WORKDIR /app
        COPY pyproject.toml constraints.txt README.md graphtroupe_command.py ./
        COPY graphtroupe graphtroupe
        COPY graphs graphs
        COPY tools tools
        COPY ui ui
        RUN pip install --no-cache-dir -c constraints.txt ".[server]" && useradd --create-home server
        USER server
    command: graphtroupe serve --host 0.0.0.0
    environment:
      GRAPHTROUPE_DATABASE_URL: postgresql://postgres:${POSTGRES_PASSWORD:?}@postgres/postgres
      GRAPHTROUPE_REDIS_URL: redis://redis:6379
      GRAPHTROUPE_SERVER_TOKENS: ${GRAPHTROUPE_SERVER_TOKENS:?}
      GOOGLE_API_KEY: ${GOOGLE_API_KEY:?}
    deploy:
      replicas: 2
    ports:
      - 127.0.0.1:2026-2027:2026
    stop_grace_period: 45s
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
      redis:
        condition: service_started

  postgres:
    image: postgres:15
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - conversations:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready --host 127.0.0.1
      interval: 2s
      retries: 30

  redis:
    image: redis:7

volumes:
  conversations:
