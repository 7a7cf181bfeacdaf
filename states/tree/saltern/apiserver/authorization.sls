{%- from 'saltern/states.jinja' import s with context %}
ordering: requisites

{#- Kubernetes cannot revoke a certificate, and only a webhook can deny a request. So the certificates of
    removed machines, and no others, go to a webhook that always fails: nothing can listen on port 0. #}
{%- if not s.api.own_authorizers %}
{%- set kubeconfig = '/etc/kubernetes/removed-machines.conf' %}
{%- set id = "'authentication.kubernetes.io/credential-id'" %}

Removed machines have an authorizer that refuses them:
  file.serialize:
    - name: {{ kubeconfig }}
    - serializer: yaml
    - dataset:
        apiVersion: v1
        kind: Config
        clusters: [{name: none, cluster: {server: 'https://127.0.0.1:0/this-machine-was-removed-from-the-cluster'}}]
        contexts: [{name: none, context: {cluster: none}}]
        current-context: none
    - user: root
    - mode: '0644'
    - require:
      - file: /etc/kubernetes

# The API server rereads this by itself.
The API server has its authorizers:
  file.serialize:
    - name: /etc/kubernetes/authorization.yaml
    - serializer: yaml
    - dataset:
        apiVersion: apiserver.config.k8s.io/v1
        kind: AuthorizationConfiguration
        authorizers:
          {#- An expression may have 100,000 characters. #}
          {%- for first in range(0, s.api.blocked | length, 1000) %}
          - type: Webhook
            name: removed-machines-{{ loop.index }}
            webhook:
              failurePolicy: Deny
              timeout: 1s
              subjectAccessReviewVersion: v1
              matchConditionSubjectAccessReviewVersion: v1
              connectionInfo: {type: KubeConfigFile, kubeConfigFile: {{ kubeconfig }}}
              matchConditions:
                - expression: >-
                    request.user.startsWith('system:node:') && has(request.extra) && {{ id }} in request.extra
                    && request.extra[{{ id }}].exists(id, id in [
                    {%- for fingerprint in s.api.blocked[first:first + 1000] %}
                    'X509SHA256={{ fingerprint }}'{{ '' if loop.last else ',' }}
                    {%- endfor %}])
          {%- endfor %}
          - {type: Node, name: node}
          - {type: RBAC, name: rbac}
    - user: root
    - mode: '0644'
    - require:
      - Removed machines have an authorizer that refuses them
    - require_in:
      - kube-apiserver runs
{%- endif %}
