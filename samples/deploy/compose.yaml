# Redis and four workers, which see ./crawls as their working folder.
#   REDIS_PASSWORD=... docker compose up -d
#   docker compose exec worker fetchman2 submit books.py -o books.jsonl --workers 4
#
# Checked with `docker compose config` only. Its images have not been built or run.

services:
  redis:
    image: redis:7
    command: >
      redis-server --appendonly yes --maxmemory-policy noeviction
      --requirepass ${REDIS_PASSWORD:?set REDIS_PASSWORD}
    volumes: [queue:/data]
    restart: unless-stopped

  worker:
    build:
      context: ../..
      dockerfile_inline: |
        FROM python:3.12-slim
        COPY pyproject.toml README.md LICENSE /src/
        COPY fetchman2 /src/fetchman2
        RUN pip install --no-cache-dir "/src[postgres]"
    command: fetchman2 worker
    working_dir: /crawls
    volumes: [./crawls:/crawls]
    environment:
      FETCHMAN2_REDIS: redis://:${REDIS_PASSWORD}@redis:6379/0
    depends_on: [redis]
    deploy: {replicas: 4}
    restart: unless-stopped

volumes:
  queue:
