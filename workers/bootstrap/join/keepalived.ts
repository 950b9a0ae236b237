import ipaddr from 'ipaddr.js';
import { API_PORT } from '../../../events/cluster.ts';
import { shellWord } from '../../../shared/shell.ts';

/** A step of an install script. */
export const INSTALL_KEEPALIVED = `has keepalived || apt_install keepalived
has curl || apt_install curl
has pgrep || apt_install procps`;

/**
 * A step of a script, after which the node at `address` competes for `virtualAddress`. A failed check only lowers its
 * priority, so it gives the address up to a healthier node, and never to none: on an overloaded control plane the checks
 * time out while the API still answers. The nodes find each other by multicast, so none needs a list of the others.
 */
export function startKeepalived(virtualAddress: string, address: string): string {
  const parsed = ipaddr.parse(virtualAddress);
  // VRRP tells the groups on one network apart by a number from 1 to 255.
  const routerId = parsed.toByteArray().at(-1) || 255;
  // The priority is below the usual 100, so that a router which uses the same number never yields to a node.
  return `interface=$(ip -o address show to ${shellWord(address)} | awk '{ print $2; exit }')
mkdir -p /etc/keepalived
cat >/etc/keepalived/keepalived.conf <<CONFIG
global_defs {
  vrrp_version 3
  enable_script_security
  script_user nobody
  vrrp_garp_master_refresh 60
}
vrrp_script api_server {
  script "$(command -v curl) -fsk -o /dev/null --max-time 5 https://127.0.0.1:${API_PORT}/readyz"
  interval 2
  timeout 6
  weight -20
  rise 1
  fall 3
  init_fail
}
# An etcd member ends when it is removed. Its API server takes some ten seconds to show that.
vrrp_script etcd {
  script "$(command -v pgrep) -x etcd"
  user root
  interval 2
  timeout 10
  weight -25
  init_fail
}
vrrp_instance kubernetes {
  state BACKUP
  interface \${interface:?no interface has the address of this node}
  virtual_router_id ${routerId}
  priority 50
  advert_int 1
  virtual_ipaddress {
    ${parsed.toString()}
  }
  track_script {
    api_server
    etcd
  }
}
CONFIG
systemctl is-enabled -q keepalived || systemctl enable keepalived
systemctl restart keepalived`;
}
