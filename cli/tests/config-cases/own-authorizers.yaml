# They keep working, and the operator learns what they cost.
# exit: 0
# shows: Node,RBAC,Webhook
# shows: removed machine
kubernetes:
  apiServer:
    extraArgs:
      authorization-mode: Node,RBAC,Webhook
      authorization-webhook-config-file: /etc/kubernetes/extra/webhook.conf
  extraFiles: {webhook.conf: "kind: Config"}
