# Machines of this class are clones of the template in template.yaml.
apiVersion: karpenter.proxmox.sinextra.dev/v1alpha1
kind: ProxmoxNodeClass
metadata:
  name: ubuntu
  annotations:
    nodeyard.dev/clone: full
    # nodeyard.dev/warm: "2"
    # nodeyard.dev/warm-state: running
    # nodeyard.dev/address-ranges: 192.0.2.100-192.0.2.199
spec:
  instanceTemplateRef: { kind: ProxmoxTemplate, name: ubuntu-noble }
  bootDevice: { size: 50Gi }
  tags: [kubernetes]
  # These two must exist in Proxmox:
  # resourcePool: kubernetes
  # securityGroups:
  #   - { name: kubernetes, interface: net0 }
