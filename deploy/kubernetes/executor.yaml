apiVersion: v1
kind: Service
metadata:
  name: executor
spec:
  clusterIP: None
  # For Prometheus, which asks each executor, ready or not.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: daphnis-executor}
  ports:
    - {name: http, port: 7431}
---
# A StatefulSet, so that an executor keeps its name, and the logs that no server has taken yet.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: executor
spec:
  serviceName: executor
  replicas: 3
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: daphnis-executor}
  template:
    metadata:
      labels: {app.kubernetes.io/name: daphnis-executor}
    spec:
      # DAPHNIS_DRAIN_TIMEOUT, and a minute to stop what outlasts it and run its hooks.
      terminationGracePeriodSeconds: 660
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
            matchLabels: {app.kubernetes.io/name: daphnis-executor}
      containers:
        - name: executor
          image: daphnis
          args: [executor]
          envFrom:
            - configMapRef: {name: fleet}
          env:
            - {name: DAPHNIS_DRAIN_TIMEOUT, value: 10m}
            - {name: DAPHNIS_LISTEN, value: "0.0.0.0:7431"}
            - {name: DAPHNIS_SECRET_FILE, value: /etc/daphnis/secret}
          ports:
            - {name: http, containerPort: 7431}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # Slow, as the supervisor replaces a dead or frozen executor itself, after a pause of up to 30 s.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 18
          # Jobs count towards these. At a memory limit, Kubernetes kills every job of the pod, not only the greedy one.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/daphnis}
            - {name: secrets, mountPath: /etc/daphnis, readOnly: true}
      volumes:
        # Jobs can read this, so it holds their own namespace's secret and no other.
        - name: secrets
          secret:
            secretName: daphnis
            defaultMode: 0440
            items:
              - {key: default.secret, path: secret}
              - {key: ca.crt, path: ca.crt}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: executor
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: daphnis-executor}
