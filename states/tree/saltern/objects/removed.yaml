# Each API server's authorizers refuse these certificates. This stops their writes where that is not so:
# with an operator's own authorizers, and on a control-plane node that has yet to get its new plan.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: saltern-removed-nodes}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: ['*'], apiVersions: ['*'], operations: [CREATE, UPDATE, DELETE], resources: ['*/*']}
  matchConditions:
    - name: is-a-kubelet
      expression: request.userInfo.username.startsWith('system:node:')
  validations:
    - expression: >-
        !request.userInfo.?extra['authentication.kubernetes.io/credential-id'].orValue([]).exists(id, id in [
        {%- for fingerprint in pillar.saltern.fleet.blocked %}
        'X509SHA256={{ fingerprint }}'{{ '' if loop.last else ',' }}
        {%- endfor %}])
      reason: Forbidden
      message: this machine was removed from the cluster; run saltern reset on it, then join it again
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: saltern-removed-nodes}
spec:
  policyName: saltern-removed-nodes
  validationActions: [Deny]
