{{- /* The checks that values.schema.json cannot express, or could not explain. */ -}}

{{- if regexMatch "@|:[^/]*$" .Values.image.repository }}
  {{- fail (printf "image.repository %q includes a tag or a digest. Put that in image.tag or image.digest." .Values.image.repository) }}
{{- end }}

{{- $argLists := dict "extraArgs" .Values.extraArgs }}
{{- $shardOf := dict }}
{{- $names := list }}
{{- range $i, $shard := .Values.shards }}
  {{- if has $shard.name $names }}
    {{- fail (printf "Two shards are named %q. Rename one." $shard.name) }}
  {{- end }}
  {{- $names = append $names $shard.name }}
  {{- range $shard.namespaces }}
    {{- if hasKey $shardOf . }}
      {{- fail (printf "The shards %q and %q both list the namespace %q, so both would work on its objects. Remove it from one." (get $shardOf .) $shard.name .) }}
    {{- end }}
    {{- $_ := set $shardOf . $shard.name }}
  {{- end }}
  {{- $_ := set $argLists (printf "shards[%d].extraArgs" $i) $shard.extraArgs }}
{{- end }}

{{- range $path, $args := $argLists }}
  {{- range $args }}
    {{- if regexMatch "^--manage(=|$)" . }}
      {{- fail (printf "%s has %q. Use manageAll.enabled, which also grants the access that --manage=all needs." $path .) }}
    {{- end }}
    {{- if regexMatch "^--leader-elect(-resource-namespace)?(=|$)" . }}
      {{- fail (printf "%s has %q, but the replicas must share a Lease in the release's namespace. Remove it." $path .) }}
    {{- end }}
    {{- if and $.Values.shards (regexMatch "^(-n|--namespace(=|$))" .) }}
      {{- fail (printf "%s has %q, but a shard has access only to the namespaces in shards[].namespaces. List it there." $path .) }}
    {{- end }}
    {{- if and $.Values.shards (regexMatch "^--leader-elect-resource-name(=|$)" .) }}
      {{- fail (printf "%s has %q, but each shard needs its own Lease, which is named after the shard. Remove it." $path .) }}
    {{- end }}
  {{- end }}
{{- end }}
