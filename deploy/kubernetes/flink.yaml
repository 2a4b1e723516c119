# A Flink session cluster, a worker pool beside each task manager, and one named
# job. It needs Kubernetes 1.29 or later. See docs/deploying.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  # Grant it roles/pubsub.subscriber and roles/pubsub.publisher, as through Workload Identity.
  name: flink-pipeline
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  # Checkpoints, and the record that leads from a job's name to them. They may hold
  # the only copy of results whose messages are acked, so keep this volume.
  name: flink-checkpoints
spec:
  # Set a storageClassName that several nodes can mount, such as NFS or Filestore.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: flink
data:
  FLINK_PROPERTIES: |
    jobmanager.rpc.address: flink
    jobmanager.memory.process.size: 1600m
    blob.server.port: 6124
    web.submit.enable: false
    execution.checkpointing.dir: file:///checkpoints
    taskmanager.memory.process.size: 2048m
    taskmanager.numberOfTaskSlots: 2
    taskmanager.rpc.port: 6122
    taskmanager.load-balance.mode: SLOTS
---
apiVersion: v1
kind: Service
metadata:
  name: flink
spec:
  selector: {app.kubernetes.io/name: flink-jobmanager}
  ports:
    - {name: rpc, port: 6123}
    - {name: blob, port: 6124}
    - {name: rest, port: 8081}
    - {name: jobs, port: 8099}
---
# Flink and Beam's job server have no authentication, and can be made to run code.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: flink
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: flink}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: flink}
    - ports:
        - port: 9464 # For Prometheus.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flink-jobmanager
spec:
  # Without Flink's high availability, a new job manager knows no jobs. The
  # submitter then resumes its job by name.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: flink-jobmanager}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flink-jobmanager, app.kubernetes.io/part-of: flink}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        # The user of Flink's image. All that write checkpoints share it.
        runAsUser: 9999
        runAsGroup: 9999
        fsGroup: 9999
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: jobmanager
          image: flink:1.20.3-java17
          args: [jobmanager]
          envFrom:
            - configMapRef: {name: flink}
          startupProbe:
            tcpSocket: {port: 6123}
            failureThreshold: 18
          livenessProbe:
            tcpSocket: {port: 6123}
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /config, port: 8081}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 1600Mi}
            limits: {memory: 1600Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: checkpoints, mountPath: /checkpoints}
        - name: job-server
          image: apache/beam_flink1.20_job_server:2.77.0
          args: [--flink-master=localhost:8081, --job-port=8099, --expansion-port=-1]
          # No readiness probe: it would take the job manager out of the Service too.
          startupProbe:
            tcpSocket: {port: 8099}
            failureThreshold: 18
          livenessProbe:
            tcpSocket: {port: 8099}
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: checkpoints
          persistentVolumeClaim: {claimName: flink-checkpoints}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flink-taskmanager
spec:
  replicas: 2
  # Each loss of a task manager restarts the job, and pools of two builds must not mix.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: flink-taskmanager}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flink-taskmanager, app.kubernetes.io/part-of: flink}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      serviceAccountName: flink-pipeline
      # The task manager stops first, and the pool then needs its --shutdown-timeout and 1 s.
      terminationGracePeriodSeconds: 60
      enableServiceLinks: false
      securityContext:
        runAsUser: 9999
        runAsGroup: 9999
        fsGroup: 9999
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # As a sidecar it is up before the task manager, and stops after it.
        - name: pool
          restartPolicy: Always
          image: example.com/beampubsub:v1 # The submitter's image.
          args:
            - worker
            - --listen=127.0.0.1:50000
            - --shutdown-timeout=20s
            - --metrics-addr=:9464
            - --log-format=json
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: taskmanager
          image: flink:1.20.3-java17
          args: [taskmanager]
          envFrom:
            - configMapRef: {name: flink}
          startupProbe:
            tcpSocket: {port: 6122}
            failureThreshold: 18
          livenessProbe:
            tcpSocket: {port: 6122}
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: checkpoints
          persistentVolumeClaim: {claimName: flink-checkpoints}
        - {name: tmp, emptyDir: {}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flink-submitter
spec:
  # SIGTERM makes a submitter stop its job, so the old one must be gone before the new one attaches.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: flink-submitter}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flink-submitter, app.kubernetes.io/part-of: flink}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      serviceAccountName: flink-pipeline
      # A drain or a savepoint must fit in 70% of --shutdown-timeout. Raise both together.
      terminationGracePeriodSeconds: 100
      enableServiceLinks: false
      securityContext:
        runAsUser: 9999
        runAsGroup: 9999
        fsGroup: 9999
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: example.com/beampubsub:v1 # The pools' image.
          args:
            - count
            - --project=shop
            - --subscription=clicks-in
            - --topic=clicks-per-minute
            - --window=1m
            - --runner=flink
            - --job-name=clicks-per-minute
            - --job-endpoint=flink:8099
            - --flink-rest=http://flink:8081
            - --worker-pool=127.0.0.1:50000
            - --parallelism=4
            - --shutdown-timeout=90s
            - --metrics-addr=:9464
            - --log-format=json
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: checkpoints, mountPath: /checkpoints}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: checkpoints
          persistentVolumeClaim: {claimName: flink-checkpoints}
        - {name: tmp, emptyDir: {}}
