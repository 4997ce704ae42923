# Each part takes connections only from those that need it. Connections that jobs make are not limited.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: zookeeper
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: zookeeper}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: zookeeper}
    - from:
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [daphnis-server, daphnis-executor]}
      ports:
        - port: 2281
        # ZooKeeper listens here for other pods only while a fleet moves to TLS.
        - port: 2181
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postgres
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: postgres}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: daphnis-server}
      ports:
        - port: 5432
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: server
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: daphnis-server}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: daphnis-executor}
        - namespaceSelector:
            matchLabels: {daphnis-access: "true"}
      ports:
        - port: 7420
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: executor
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: daphnis-executor}
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {daphnis-access: "true"}
      ports:
        - port: 7431
