# A whole fleet on one Docker host. docs/deploying.md has the commands that build the image and fill ./secrets.

x-zookeeper: &zookeeper
  image: zookeeper:3.9
  restart: unless-stopped
  healthcheck:
    test: [CMD-SHELL, "echo srvr | nc -w 2 127.0.0.1 2181 | grep -q Mode"]
    interval: 5s
    retries: 24
  logging: &logging
    driver: local

x-zookeeper-settings: &zookeeper-settings
  # The `peer` names exist only on the quorum network, so jobs cannot reach the ports that servers vote on.
  ZOO_SERVERS: server.1=peer-1:2888:3888;2181 server.2=peer-2:2888:3888;2181 server.3=peer-3:2888:3888;2181
  ZOO_INIT_LIMIT: "10"
  ZOO_SYNC_LIMIT: "5"
  ZOO_AUTOPURGE_PURGEINTERVAL: "1"
  ZOO_ADMINSERVER_ENABLED: "false"
  # One volume holds both the snapshots and the transaction log.
  ZOO_DATA_LOG_DIR: /data

x-daphnis: &daphnis
  image: ${DAPHNIS_IMAGE:-daphnis}
  # A missing image is to be built, not fetched from whoever owns that name.
  pull_policy: never
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: *logging

x-server: &server
  <<: *daphnis
  command: [server]
  read_only: true
  tmpfs: [/tmp]
  secrets: [cluster-secret, admin-token, database-url]
  networks: [default, zookeeper, database]
  depends_on:
    postgres: {condition: service_healthy}
    zookeeper-1: {condition: service_started}
    zookeeper-2: {condition: service_started}
    zookeeper-3: {condition: service_started}
  healthcheck:
    test: [CMD, curl, -fs, "http://127.0.0.1:7420/readyz"]
    interval: 5s
    retries: 24

x-server-settings: &server-settings
  DAPHNIS_ZOOKEEPER: &ensemble zookeeper-1:2181,zookeeper-2:2181,zookeeper-3:2181
  DAPHNIS_LISTEN: 0.0.0.0:7420
  DAPHNIS_SECRET_FILE: /run/secrets/cluster-secret
  DAPHNIS_ADMIN_TOKEN_FILE: /run/secrets/admin-token
  DAPHNIS_DATABASE_FILE: /run/secrets/database-url

x-executor: &executor
  <<: *daphnis
  command: [executor]
  environment:
    DAPHNIS_ZOOKEEPER: *ensemble
    DAPHNIS_LISTEN: 0.0.0.0:7431
    DAPHNIS_SECRET_FILE: /run/secrets/default.secret
    DAPHNIS_DRAIN_TIMEOUT: 10m
  # The drain, and a minute to stop what outlasts it and run its hooks.
  stop_grace_period: 11m
  secrets: [default.secret]
  networks: [default, zookeeper]
  # So that `docker compose down` stops executors first, while their outcomes and logs have somewhere to go.
  depends_on: [server-1, server-2]
  healthcheck:
    test: [CMD, curl, -fs, "http://127.0.0.1:7431/readyz"]
    interval: 5s
    retries: 24

services:
  zookeeper-1:
    <<: *zookeeper
    environment: {<<: *zookeeper-settings, ZOO_MY_ID: "1"}
    networks: {zookeeper: {}, quorum: {aliases: [peer-1]}}
    volumes: ["zookeeper-1:/data"]
  zookeeper-2:
    <<: *zookeeper
    environment: {<<: *zookeeper-settings, ZOO_MY_ID: "2"}
    networks: {zookeeper: {}, quorum: {aliases: [peer-2]}}
    volumes: ["zookeeper-2:/data"]
  zookeeper-3:
    <<: *zookeeper
    environment: {<<: *zookeeper-settings, ZOO_MY_ID: "3"}
    networks: {zookeeper: {}, quorum: {aliases: [peer-3]}}
    volumes: ["zookeeper-3:/data"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: daphnis
      POSTGRES_PASSWORD_FILE: /run/secrets/database-password
    secrets: [database-password]
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256m
    healthcheck:
      # Over TCP, which the server that the image runs during its first set-up does not answer.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, daphnis]
      interval: 2s
      retries: 60
    logging: *logging

  server-1:
    <<: *server
    environment: {<<: *server-settings, DAPHNIS_ADVERTISE: "http://server-1:7420"}
    ports: ["127.0.0.1:7420:7420"]
    volumes: ["server-1:/var/lib/daphnis"]
  server-2:
    <<: *server
    environment: {<<: *server-settings, DAPHNIS_ADVERTISE: "http://server-2:7420"}
    ports: ["127.0.0.1:7421:7420"]
    volumes: ["server-2:/var/lib/daphnis"]

  executor-1:
    <<: *executor
    hostname: executor-1
    ports: ["127.0.0.1:7431:7431"]
    volumes: ["executor-1:/var/lib/daphnis"]
  executor-2:
    <<: *executor
    hostname: executor-2
    ports: ["127.0.0.1:7432:7431"]
    volumes: ["executor-2:/var/lib/daphnis"]
  executor-3:
    <<: *executor
    hostname: executor-3
    ports: ["127.0.0.1:7433:7431"]
    volumes: ["executor-3:/var/lib/daphnis"]

networks:
  default: {}
  zookeeper: {internal: true}
  quorum: {internal: true}
  database: {internal: true}

secrets:
  cluster-secret: {file: secrets/cluster-secret}
  admin-token: {file: secrets/admin-token}
  database-password: {file: secrets/database-password}
  database-url: {file: secrets/database-url}
  default.secret: {file: secrets/default.secret}

volumes:
  zookeeper-1: {}
  zookeeper-2: {}
  zookeeper-3: {}
  postgres: {}
  server-1: {}
  server-2: {}
  executor-1: {}
  executor-2: {}
  executor-3: {}
