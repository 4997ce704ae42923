# A whole fleet on one Docker host. docs/deploying.md has the commands that build the image and fill ./secrets.

x-zookeeper: &zookeeper
  image: zookeeper:3.9
  restart: unless-stopped
  healthcheck:
    test: [CMD-SHELL, "echo srvr | nc -w 2 127.0.0.1 2181 | grep -q Mode"]
    interval: 5s
    retries: 24
  secrets: [ca.crt, zookeeper.pem, quorum-ca.crt, quorum.pem]
  logging: &logging
    driver: local

x-zookeeper-settings: &zookeeper-settings
  # The `peer` names exist only on the quorum network, so jobs cannot reach the ports that servers vote on.
  ZOO_SERVERS: server.1=peer-1:2888:3888 server.2=peer-2:2888:3888 server.3=peer-3:2888:3888
  # The plain port is on loopback, for the health check.
  # ZooKeeper would check a member's name by reverse DNS. That adds nothing, because the quorum's authority signs only members.
  # ZOOKEEPER_UPGRADE is last, so that it overrides the rest while a fleet moves to TLS. See docs/tls.md.
  ZOO_CFG_EXTRA: >-
    clientPortAddress=127.0.0.1
    clientPort=2181
    secureClientPort=2281
    serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory
    ssl.clientAuth=none
    ssl.keyStore.location=/run/secrets/zookeeper.pem
    ssl.trustStore.location=/run/secrets/ca.crt
    ssl.trustStore.type=PEM
    sslQuorum=true
    ssl.quorum.hostnameVerification=false
    ssl.quorum.keyStore.location=/run/secrets/quorum.pem
    ssl.quorum.trustStore.location=/run/secrets/quorum-ca.crt
    ssl.quorum.trustStore.type=PEM
    ${ZOOKEEPER_UPGRADE:-}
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
  secrets: [cluster-secret, admin-token, database-url, ca.crt, server.crt, server.key, zookeeper.crt, quorum-ca.crt, quorum.crt, postgres.crt]
  networks: [default, zookeeper, database]
  depends_on:
    postgres: {condition: service_healthy}
    zookeeper-1: {condition: service_started}
    zookeeper-2: {condition: service_started}
    zookeeper-3: {condition: service_started}
  healthcheck:
    # The request stays in the container, and a certificate of your own need not name loopback.
    test: [CMD, curl, -fs, --insecure, "https://127.0.0.1:7420/readyz"]
    interval: 5s
    retries: 24

x-fleet-settings: &fleet-settings
  DAPHNIS_ZOOKEEPER: zookeeper-1:2281,zookeeper-2:2281,zookeeper-3:2281
  DAPHNIS_ZOOKEEPER_CA: /run/secrets/ca.crt
  DAPHNIS_CA_FILE: /run/secrets/ca.crt

x-server-settings: &server-settings
  <<: *fleet-settings
  DAPHNIS_LISTEN: 0.0.0.0:7420
  DAPHNIS_SECRET_FILE: /run/secrets/cluster-secret
  DAPHNIS_ADMIN_TOKEN_FILE: /run/secrets/admin-token
  DAPHNIS_DATABASE_FILE: /run/secrets/database-url
  DAPHNIS_TLS_CERT: /run/secrets/server.crt
  DAPHNIS_TLS_KEY: /run/secrets/server.key
  DAPHNIS_WATCH_CERTIFICATE: /run/secrets/zookeeper.crt,/run/secrets/quorum-ca.crt,/run/secrets/quorum.crt,/run/secrets/postgres.crt
  # This is for `docker compose exec server-1 daphnis ...`.
  DAPHNIS_SERVER: https://127.0.0.1:7420

x-executor: &executor
  <<: *daphnis
  command: [executor]
  environment:
    <<: *fleet-settings
    DAPHNIS_LISTEN: 0.0.0.0:7431
    DAPHNIS_SECRET_FILE: /run/secrets/default.secret
    DAPHNIS_DRAIN_TIMEOUT: 10m
  # The drain, and a minute to stop what outlasts it and run its hooks.
  stop_grace_period: 11m
  secrets: [default.secret, ca.crt]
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
    # PostgreSQL refuses a key that others can read, and Compose cannot change the owner or mode of a secret.
    entrypoint:
      - sh
      - -c
      - install -o postgres -m 600 /run/secrets/postgres.key /run/postgres.key && exec docker-entrypoint.sh "$$@"
      - sh
    command: [postgres, -c, ssl=on, -c, ssl_cert_file=/run/secrets/postgres.crt, -c, ssl_key_file=/run/postgres.key]
    environment:
      POSTGRES_USER: daphnis
      POSTGRES_PASSWORD_FILE: /run/secrets/database-password
    secrets: [database-password, postgres.crt, postgres.key]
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
    environment: {<<: *server-settings, DAPHNIS_ADVERTISE: "https://server-1:7420"}
    ports: ["127.0.0.1:7420:7420"]
    volumes: ["server-1:/var/lib/daphnis"]
  server-2:
    <<: *server
    environment: {<<: *server-settings, DAPHNIS_ADVERTISE: "https://server-2:7420"}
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
  ca.crt: {file: secrets/ca.crt}
  server.crt: {file: secrets/server.crt}
  server.key: {file: secrets/server.key}
  zookeeper.crt: {file: secrets/zookeeper.crt}
  zookeeper.pem: {file: secrets/zookeeper.pem}
  quorum-ca.crt: {file: secrets/quorum-ca.crt}
  quorum.crt: {file: secrets/quorum.crt}
  quorum.pem: {file: secrets/quorum.pem}
  postgres.crt: {file: secrets/postgres.crt}
  postgres.key: {file: secrets/postgres.key}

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
