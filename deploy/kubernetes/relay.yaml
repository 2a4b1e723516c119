# A relay on the embedded runner. Set the image and the three names, and see docs/deploying.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  # Grant it roles/pubsub.subscriber and roles/pubsub.publisher, as through Workload Identity.
  name: relay
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: relay
spec:
  # Pub/Sub shares a subscription out among the replicas. That suits a pipeline
  # that handles each message alone; for one with windows, see count.yaml.
  replicas: 2
  strategy:
    # An old pod stops only once a new one has reached Pub/Sub.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: relay}
  template:
    metadata:
      labels: {app.kubernetes.io/name: relay}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      serviceAccountName: relay
      # The process is gone 1 s after --shutdown-timeout at the latest. Raise both together.
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: relay
          image: example.com/beampubsub:v1
          args:
            - relay
            - --project=shop
            - --subscription=orders-in
            - --topic=shipping
            - --shutdown-timeout=20s
            - --metrics-addr=:9464
            - --log-format=json
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 30
          # Never /readyz here: a kill mends no outage, and erases the process's counts.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            # It outlasts the container, so that a message that kills the process is found.
            - {name: state, mountPath: /var/lib/beampubsub}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: state, emptyDir: {}}
