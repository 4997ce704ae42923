apiVersion: v1
kind: Service
metadata:
  name: server
spec:
  selector: {app.kubernetes.io/name: daphnis-server}
  ports:
    - {name: https, port: 7420}
---
# For Prometheus, which asks each server, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: server-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: daphnis-server}
  ports:
    - {name: https, port: 7420}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: server
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: daphnis-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: daphnis-server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: daphnis-server}
      containers:
        - name: server
          image: daphnis
          args: [server]
          envFrom:
            - configMapRef: {name: fleet}
          env:
            - {name: DAPHNIS_LISTEN, value: "0.0.0.0:7420"}
            - {name: DAPHNIS_ADVERTISE, value: "https://server:7420"}
            - {name: DAPHNIS_SECRET_FILE, value: /etc/daphnis/cluster-secret}
            - {name: DAPHNIS_ADMIN_TOKEN_FILE, value: /etc/daphnis/admin-token}
            - {name: DAPHNIS_DATABASE_FILE, value: /etc/daphnis/database-url}
            - {name: DAPHNIS_TLS_CERT, value: /etc/daphnis/server.crt}
            - {name: DAPHNIS_TLS_KEY, value: /etc/daphnis/server.key}
            - name: DAPHNIS_WATCH_CERTIFICATE
              value: /etc/daphnis/zookeeper.crt,/etc/daphnis/quorum-ca.crt,/etc/daphnis/quorum.crt,/etc/daphnis/postgres.crt
          ports:
            - {name: https, containerPort: 7420}
          # Time for a migration of the database.
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Requests keep arriving until every node has learnt that the pod is leaving.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/daphnis}
            - {name: tmp, mountPath: /tmp}
            - {name: secrets, mountPath: /etc/daphnis, readOnly: true}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: secrets
          secret:
            secretName: daphnis
            defaultMode: 0440
            items:
              - {key: cluster-secret, path: cluster-secret}
              - {key: admin-token, path: admin-token}
              - {key: database-url, path: database-url}
              - {key: ca.crt, path: ca.crt}
              - {key: server.crt, path: server.crt}
              - {key: server.key, path: server.key}
              - {key: zookeeper.crt, path: zookeeper.crt}
              - {key: quorum-ca.crt, path: quorum-ca.crt}
              - {key: quorum.crt, path: quorum.crt}
              - {key: postgres.crt, path: postgres.crt}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: server
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: daphnis-server}
