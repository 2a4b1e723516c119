# A job with windows on the embedded runner. Set the image and the three names, and see docs/deploying.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  # Grant it roles/pubsub.subscriber and roles/pubsub.publisher, as through Workload Identity.
  name: count
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: count
spec:
  # Each replica has a volume of its own, and writes its own part of each window.
  # Parts add up while nothing fails; a join needs all its messages in one process.
  replicas: 1
  serviceName: count
  selector:
    matchLabels: {app.kubernetes.io/name: count}
  template:
    metadata:
      labels: {app.kubernetes.io/name: count}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      serviceAccountName: count
      # The process is gone 1 s after --shutdown-timeout at the latest. Raise both together.
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        # Lets the image's user write to a new volume, and leaves the modes of its files alone later.
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: count
          image: example.com/beampubsub:v1
          args:
            - count
            - --project=shop
            - --subscription=clicks-in
            - --topic=clicks-per-minute
            - --window=1m
            - --state-dir=/var/lib/beampubsub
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
            - {name: state, mountPath: /var/lib/beampubsub}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
