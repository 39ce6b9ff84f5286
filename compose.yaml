# The sample gateway and services, on Redis and PostgreSQL. docs/docker.md says how to make the secrets.
name: ctxwire

x-store: &store redis://:${REDIS_PASSWORD:?see docs/docker.md}@redis:6379
x-archive: &archive postgresql://ctxwire:${POSTGRES_PASSWORD:?see docs/docker.md}@postgres:5432/ctxwire

x-program: &program
  build: .
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-checks: &checks
  interval: 5s
  timeout: 5s
  start_period: 60s

x-server: &server
  <<: *program
  depends_on:
    migrate: { condition: service_completed_successfully }
  healthcheck:
    <<: *checks
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz')"]

x-sample: &sample
  # The services can check a context token, and cannot mint one.
  CTXWIRE_KEYS: ${CTXWIRE_PUBLIC_KEY:?see docs/docker.md}
  CTXWIRE_STORE: *store
  CTXWIRE_ARCHIVE: *archive
  UVICORN_HOST: 0.0.0.0
  # Idle connections outlast their clients' pools, so that no client picks one up as it closes.
  UVICORN_TIMEOUT_KEEP_ALIVE: "75"
  UVICORN_LOG_LEVEL: warning

x-command: &command
  CTXWIRE_STORE: *store
  CTXWIRE_ARCHIVE: *archive

services:
  gateway:
    <<: *server
    command: uvicorn gateway.app:app --no-proxy-headers
    ports: ["127.0.0.1:${GATEWAY_PORT:-8080}:8000"]
    environment:
      <<: *sample
      CTXWIRE_KEYS: ${CTXWIRE_PRIVATE_KEY:?see docs/docker.md}
      ALICE_KEY: ${ALICE_KEY:?see docs/docker.md}
      BOB_KEY: ${BOB_KEY:?see docs/docker.md}
      DIALOGUE_URL: http://dialogue:8000
      RETRIEVAL_URL: http://retrieval:8000
      INFERENCE_URL: http://inference:8000
    depends_on:
      dialogue: { condition: service_healthy }

  dialogue:
    <<: *server
    command: uvicorn services.dialogue.app:app
    environment:
      <<: *sample
      RETRIEVAL_URL: http://retrieval:8000
      PROFILE_URL: http://profile:8000
      ORDERS_URL: http://orders:8000
      INFERENCE_URL: http://inference:8000
      MODEL_NAME:
    depends_on:
      retrieval: { condition: service_healthy }
      profile: { condition: service_healthy }
      orders: { condition: service_healthy }
      inference: { condition: service_healthy }

  retrieval:
    <<: *server
    command: uvicorn services.retrieval.app:app
    environment: *sample

  profile:
    <<: *server
    command: uvicorn services.profile:app
    environment: *sample

  orders:
    <<: *server
    command: uvicorn services.orders:app
    environment: *sample

  inference:
    <<: *server
    command: uvicorn services.inference.app:app
    environment:
      <<: *sample
      MODEL_URL:
      MODEL_API_KEY:

  inspector:
    <<: *server
    profiles: [inspector]
    command: ctxwire inspect --listen 0.0.0.0:8000
    environment:
      <<: *command
      CTXWIRE_INSPECT_KEY:

  # The inspector refuses an archive that has no tables yet.
  migrate:
    <<: *program
    command: ctxwire archive --once
    environment: *command
    depends_on:
      redis: { condition: service_healthy }
      postgres: { condition: service_healthy }

  redis:
    image: redis:7-alpine
    command: redis-server --appendonly yes --maxmemory-policy noeviction --requirepass ${REDIS_PASSWORD:?}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    volumes: ["redis:/data"]
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: ctxwire
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *checks
      # Over TCP, since the server that sets up a new volume answers on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ctxwire]

volumes:
  redis:
  postgres:
