# The local cluster's configuration. The directory and the ports are filled in at each start.
jobmanager.rpc.address: 127.0.0.1
jobmanager.rpc.port: ${RPC_PORT}
jobmanager.bind-host: 127.0.0.1
rest.address: 127.0.0.1
rest.bind-address: 127.0.0.1
rest.port: ${REST_PORT}
taskmanager.host: 127.0.0.1
taskmanager.bind-host: 127.0.0.1
web.submit.enable: false

execution.checkpointing.dir: ${CHECKPOINTS}

# Either task manager can run a job alone while the other is down; otherwise they share it.
taskmanager.numberOfTaskSlots: 4
taskmanager.load-balance.mode: SLOTS

# A killed task manager is noticed after two refused heartbeats.
heartbeat.interval: 1s
heartbeat.timeout: 30s
pekko.ask.timeout: 30s
metrics.fetcher.update-interval: 1s

# Flink's start scripts would work these out.
taskmanager.cpu.cores: 1
taskmanager.memory.framework.heap.size: 128m
taskmanager.memory.framework.off-heap.size: 128m
taskmanager.memory.task.heap.size: 384m
taskmanager.memory.task.off-heap.size: 128m
taskmanager.memory.network.min: 64m
taskmanager.memory.network.max: 64m
taskmanager.memory.managed.size: 16m
taskmanager.memory.jvm-metaspace.size: 256m
taskmanager.memory.jvm-overhead.min: 192m
taskmanager.memory.jvm-overhead.max: 192m
