{{- if eq .Values.layout "torchrun" }}
{{- $job := .Values.job }}
# It gives the first pod the name that the others meet at.
apiVersion: v1
kind: Service
metadata:
  {{- include "outboard.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "outboard.labels" . | nindent 4 }}
  ports:
    - {name: rendezvous, port: {{ $job.rendezvousPort }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "outboard.metadata" . | nindent 2 }}
spec:
  completionMode: Indexed
  completions: {{ $job.nodes }}
  parallelism: {{ $job.nodes }}
  backoffLimit: {{ mul $job.backoffLimit $job.nodes }}
  template:
    metadata:
      labels:
        {{- include "outboard.labels" . | nindent 8 }}
    spec:
      {{- include "outboard.pod" . | nindent 6 }}
      restartPolicy: Never
      subdomain: {{ quote .Release.Name }}
      # `outboard run` gives the command 30 seconds after SIGTERM.
      terminationGracePeriodSeconds: 45
      containers:
        - {{ include "outboard.trainer" . | nindent 10 | trim }}
          command:
            - outboard
            - run
            - --
            - torchrun
            - --nnodes={{ $job.nodes }}
            - --nproc-per-node={{ $job.gpusPerNode }}
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr={{ .Release.Name }}-0.{{ .Release.Name }}
            - --master-port={{ $job.rendezvousPort }}
          args: {{ toJson $job.command }}
          env: {{ toJson $job.env }}
          resources: {{ merge (dict "limits" (dict "nvidia.com/gpu" $job.gpusPerNode)) $job.resources | toJson }}
          volumeMounts: {{ prepend $job.volumeMounts (dict "name" "shared-memory" "mountPath" "/dev/shm") | toJson }}
      volumes:
        - {{ include "outboard.sharedMemory" . | nindent 10 | trim }}
        {{- range $job.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
