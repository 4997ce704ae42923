# One PostgreSQL, with no replica and no backup. Jobs run on while it is down.
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {app.kubernetes.io/name: postgres}
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: postgres}
  template:
    metadata:
      labels: {app.kubernetes.io/name: postgres}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:17
          args: [postgres, -c, ssl=on, -c, ssl_cert_file=/etc/daphnis/postgres.crt, -c, ssl_key_file=/etc/daphnis/postgres.key]
          env:
            - {name: POSTGRES_USER, value: daphnis}
            - {name: POSTGRES_PASSWORD_FILE, value: /etc/daphnis/database-password}
            # The volume's own folder belongs to root, and may hold lost+found.
            - {name: PGDATA, value: /var/lib/postgresql/data/daphnis}
          ports:
            - {name: postgres, containerPort: 5432}
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --username, daphnis]
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: secrets, mountPath: /etc/daphnis, readOnly: true}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: secrets
          secret:
            secretName: daphnis
            # PostgreSQL accepts a key that belongs to root if only its group can also read it.
            defaultMode: 0440
            items:
              - {key: database-password, path: database-password}
              - {key: postgres.crt, path: postgres.crt}
              - {key: postgres.key, path: postgres.key}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 256Mi}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 30Gi}
