{{- define "outboard.labels" -}}
app.kubernetes.io/name: outboard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "outboard.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "outboard.labels" . | nindent 2 }}
{{- end }}

{{- define "outboard.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ int64 .Values.user }}
  runAsGroup: {{ int64 .Values.user }}
  fsGroup: {{ int64 .Values.user }}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The server's container, up to its last common argument. */}}
{{- define "outboard.server" -}}
{{- $server := .Values.server -}}
name: outboard
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- /* The kubelet's gRPC probes cannot use TLS, so they have a port of their own. */}}
startupProbe:
  grpc: {port: {{ $server.ports.health }}}
  periodSeconds: 1
  failureThreshold: 120
readinessProbe:
  grpc: {port: {{ $server.ports.health }}}
  periodSeconds: 2
  timeoutSeconds: 2
livenessProbe:
  grpc: {port: {{ $server.ports.health }}}
  timeoutSeconds: 10
  failureThreshold: 6
args:
  - --device={{ ternary "cuda:0" "cpu" $server.gpu }}
  - --threads={{ $server.cpus }}
  - --drain={{ $server.drainSeconds }}s
  - --max-total-bytes={{ mul $server.memoryGiB 536870912 }}
  - --max-request-bytes={{ mul $server.memoryGiB 268435456 }}
  - {{ printf "--metrics=%s:%v" $server.bindAddress $server.ports.metrics | quote }}
  - {{ printf "--health=%s:%v" $server.bindAddress $server.ports.health | quote }}
  - --log-format=json
  {{- range $server.extraArgs }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "outboard.trainer" -}}
{{- if not .Values.job.command }}{{ fail "job.command is empty; give what to train with" }}{{ end -}}
name: trainer
image: {{ required "job.image is empty; give your trainer's image" .Values.job.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "outboard.sharedMemory" -}}
name: shared-memory
emptyDir: {medium: Memory, sizeLimit: {{ .Values.job.sharedMemory }}}
{{- end }}
