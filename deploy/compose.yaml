# A whole site on one machine. See docs/deploying.md.

name: barnraise

x-service: &service
  restart: unless-stopped
  logging:
    driver: local # It rotates, which the default does not.
  ulimits:
    nofile: 65536 # Each device keeps a socket.

x-site: &site
  <<: *service
  image: barnraise-site
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file: .env
  environment:
    BARNRAISE_PUBLIC_URL: &public-url ${BARNRAISE_PUBLIC_URL:?Set it in .env.}
    BARNRAISE_TRUSTED_PROXIES: &proxy-address 172.29.86.2
    BARNRAISE_LOG_FORMAT: ${BARNRAISE_LOG_FORMAT:-json}
    BARNRAISE_SECRET_KEY_FILE: /run/secrets/secret-key
    BARNRAISE_METRICS_TOKEN_FILE: /run/secrets/metrics-token
    BARNRAISE_DATABASE_URL_FILE: /run/secrets/database-url
    BARNRAISE_REDIS_URL_FILE: /run/secrets/redis-url
    BARNRAISE_S3_ENDPOINT: http://storage:8333
    BARNRAISE_S3_PUBLIC_ENDPOINT: &storage-url ${BARNRAISE_S3_PUBLIC_ENDPOINT:?Set it in .env.}
    BARNRAISE_S3_BUCKET: &bucket ${BARNRAISE_S3_BUCKET:-barnraise-blobs}
    BARNRAISE_S3_ACCESS_KEY: barnraise
    BARNRAISE_S3_SECRET_KEY_FILE: /run/secrets/s3-secret-key
    BARNRAISE_TURN_SECRET_FILE: /run/secrets/turn-secret
  secrets: [secret-key, metrics-token, database-url, redis-url, s3-secret-key, turn-secret]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}
    storage: {condition: service_healthy}

x-web: &web
  <<: *site
  command: [serve, --role, web, --host, 0.0.0.0, --port, "8000"]
  healthcheck:
    # A stuck run or a stopped worker is no fault of this container's.
    test: [CMD, curl, --fail, --silent, "http://localhost:8000/readyz?exclude=chores&exclude=runs"]
    interval: 10s
    start_period: 5m

services:
  proxy:
    <<: *service
    image: caddy:2.11.2
    ports: ["80:80", "443:443"]
    environment:
      BARNRAISE_PUBLIC_URL: *public-url
      BARNRAISE_S3_PUBLIC_ENDPOINT: *storage-url
      BARNRAISE_S3_BUCKET: *bucket
      PROXY_WEBS: web-1:8000 web-2:8000
      PROXY_STORAGE: storage:8333
      PROXY_OPTIONS: ${PROXY_OPTIONS:-}
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro", "certificates:/data"]
    networks:
      default: {ipv4_address: *proxy-address}

  web-1:
    <<: *web
    build: {context: .., dockerfile: deploy/Dockerfile}
  web-2: *web

  merging:
    <<: *site
    command: [serve, --role, worker, --queues, merging]
  checking:
    <<: *site
    command: [serve, --role, worker, --queues, checking]
  importing:
    <<: *site
    command: [serve, --role, worker, --queues, importing]
  general:
    <<: *site
    command: [serve, --role, worker, --queues, general]
  beat:
    <<: *site
    command: [serve, --role, beat]

  # Only `docker compose run` starts it.
  backup:
    <<: *site
    profiles: [backup]
    restart: "no"
    command: [backup, /backup]
    volumes:
      - type: bind
        source: ${BACKUP_FOLDER:-/var/backups/barnraise}
        target: /backup
        bind: {create_host_path: false} # Docker would make it root's, and the site is uid 10001.

  relay:
    <<: *service
    profiles: [relay]
    image: coturn/coturn:4.6.3
    network_mode: host # Docker would start a process for each of its thousands of ports.
    entrypoint: [sh, -c]
    command: # It takes one file, and a secret among its arguments would be seen by all.
      - cat /etc/barnraise/turnserver.conf /run/secrets/turn.conf > /tmp/all.conf
        && exec turnserver -c /tmp/all.conf
    volumes: ["./turnserver.conf:/etc/barnraise/turnserver.conf:ro"]
    secrets: [turn.conf]

  postgres:
    <<: *service
    image: postgres:18.6
    command: [postgres, -c, max_connections=300] # Each of the site's processes may take 20.
    shm_size: 256mb
    environment:
      POSTGRES_USER: barnraise
      POSTGRES_PASSWORD_FILE: /run/secrets/database-password
    secrets: [database-password]
    volumes: ["database:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, barnraise]
      interval: 5s
      start_period: 5m

  redis:
    <<: *service
    image: redis:8.8.0
    command: [redis-server, /run/secrets/redis.conf, --save, ""] # It holds nothing that must last.
    secrets: [redis.conf]

  storage:
    <<: *service
    image: chrislusf/seaweedfs:4.18
    # Only its S3 part asks for keys, so the rest stays on the container's own loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -s3.config=/run/secrets/s3.json
    secrets: [s3.json]
    volumes: ["blobs:/data"]
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 5m

networks:
  default:
    ipam:
      # The proxy's address is outside the range that is handed out, so no other container gets it.
      config: [{subnet: 172.29.86.0/24, ip_range: 172.29.86.128/25, gateway: 172.29.86.1}]

volumes:
  certificates:
  database:
  blobs:

secrets:
  secret-key: {file: secrets/secret-key}
  metrics-token: {file: secrets/metrics-token}
  database-password: {file: secrets/database-password}
  database-url: {file: secrets/database-url}
  redis-url: {file: secrets/redis-url}
  redis.conf: {file: secrets/redis.conf}
  s3-secret-key: {file: secrets/s3-secret-key}
  s3.json: {file: secrets/s3.json}
  turn-secret: {file: secrets/turn-secret}
  turn.conf: {file: secrets/turn.conf}
