apiVersion: v1
kind: Service
metadata:
  name: zookeeper
spec:
  clusterIP: None
  # None is ready until they have found each other.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: zookeeper}
  ports:
    - {name: client, port: 2281}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: zookeeper
spec:
  serviceName: zookeeper
  replicas: 3
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: zookeeper}
  template:
    metadata:
      labels: {app.kubernetes.io/name: zookeeper}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: zookeeper}
      containers:
        - name: zookeeper
          image: zookeeper:3.9
          command:
            - bash
            - -c
            # ZOOKEEPER_UPGRADE overrides the other settings while a fleet moves to TLS. See docs/tls.md.
            - >-
              ZOO_MY_ID=$((${HOSTNAME##*-} + 1)) ZOO_CFG_EXTRA="$ZOO_CFG_EXTRA $ZOOKEEPER_UPGRADE"
              exec /docker-entrypoint.sh zkServer.sh start-foreground
          env:
            - name: ZOO_SERVERS
              value: >-
                server.1=zookeeper-0.zookeeper:2888:3888
                server.2=zookeeper-1.zookeeper:2888:3888
                server.3=zookeeper-2.zookeeper:2888:3888
            # The first two are there because a new pod's own name takes a moment to resolve.
            # The plain port is on loopback, for the probes.
            # ZooKeeper would check a member's name by reverse DNS. That adds nothing, because the quorum's authority signs only members.
            - name: ZOO_CFG_EXTRA
              value: >-
                quorumListenOnAllIPs=true
                electionPortBindRetry=0
                clientPortAddress=127.0.0.1
                clientPort=2181
                secureClientPort=2281
                serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory
                ssl.clientAuth=none
                ssl.keyStore.location=/etc/daphnis/zookeeper.pem
                ssl.trustStore.location=/etc/daphnis/ca.crt
                ssl.trustStore.type=PEM
                sslQuorum=true
                ssl.quorum.hostnameVerification=false
                ssl.quorum.keyStore.location=/etc/daphnis/quorum.pem
                ssl.quorum.trustStore.location=/etc/daphnis/quorum-ca.crt
                ssl.quorum.trustStore.type=PEM
            - {name: ZOO_INIT_LIMIT, value: "10"}
            - {name: ZOO_SYNC_LIMIT, value: "5"}
            - {name: ZOO_AUTOPURGE_PURGEINTERVAL, value: "1"}
            - {name: ZOO_ADMINSERVER_ENABLED, value: "false"}
            - {name: ZOO_DATA_LOG_DIR, value: /data}
          ports:
            - {name: client, containerPort: 2281}
            - {name: quorum, containerPort: 2888}
            - {name: election, containerPort: 3888}
          readinessProbe:
            exec:
              command: [sh, -c, echo srvr | nc -w 2 127.0.0.1 2181 | grep -q Mode]
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            # ZooKeeper would log an error for each probe of the TLS port.
            exec:
              command: [nc, -z, 127.0.0.1, "2181"]
            timeoutSeconds: 5
            failureThreshold: 30
          resources:
            requests: {cpu: 250m, memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secrets, mountPath: /etc/daphnis, readOnly: true}
      volumes:
        - name: secrets
          secret:
            secretName: daphnis
            defaultMode: 0440
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: zookeeper.pem, path: zookeeper.pem}
              - {key: quorum-ca.crt, path: quorum-ca.crt}
              - {key: quorum.pem, path: quorum.pem}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: zookeeper
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: zookeeper}
