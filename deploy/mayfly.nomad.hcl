# Runs an agent on every Linux x86-64 client that has mayfly installed and raw_exec enabled:
#
#   nomad job run mayfly.nomad.hcl
#
# A value may hold a node's own properties, as in -var 'host_name=${node.unique.name}'. Secrets are
# the items of the Nomad variable nomad/jobs/mayfly, which become the agent's environment:
# MAYFLY_API_KEY, MAYFLY_FLEET_KEY, MAYFLY_ETCD_USER, MAYFLY_ETCD_PASSWORD and the AWS_ variables.

variable "program" {
  type    = string
  default = "/usr/bin/mayfly"
}

variable "config_home" {
  description = "Holds mayfly/config.toml, if there is one. The variables below win over it"
  type        = string
  default     = "/etc"
}

variable "state_dir" {
  description = "Outside the allocation, so that sandboxes and snapshots outlast it"
  type        = string
  default     = "/var/lib/mayfly"
}

variable "cache_home" {
  description = "Holds the cache, mayfly/"
  type        = string
  default     = "/var/cache"
}

variable "address" {
  description = "The IP address to listen on, with brackets for IPv6. Beyond loopback, turn TLS on"
  type        = string
  default     = "127.0.0.1"
}

variable "port" {
  type    = number
  default = 7070
}

variable "memory_mb" {
  description = "For the agent, its image builds, and any VMs that get no cgroup of their own"
  type        = number
  default     = 6144
}

# A fleet. One host needs none of these.

variable "etcd" {
  description = "URLs of etcd's members"
  type        = list(string)
  default     = []
}

variable "s3" {
  description = "URL of the bucket that holds the fleet's snapshots"
  type        = string
  default     = ""
}

variable "s3_region" {
  type    = string
  default = ""
}

variable "advertise" {
  description = "This agent's URL for its peers"
  type        = string
  default     = ""
}

variable "host_name" {
  type    = string
  default = ""
}

locals {
  fleet = {
    "s3"        = var.s3
    "s3-region" = var.s3_region
    "advertise" = var.advertise
    "host-name" = var.host_name
  }
}

job "mayfly" {
  type = "system"

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  constraint {
    attribute = "${attr.cpu.arch}"
    value     = "amd64"
  }

  update {
    max_parallel = 1
  }

  group "mayfly" {
    network {
      port "api" {
        static = var.port
      }
    }

    restart {
      interval = "5m"
      attempts = 10
      delay    = "2s"
      mode     = "delay"
    }

    task "agent" {
      # Mayfly jails each VMM itself, for which it needs /dev/kvm, namespaces and cgroups.
      driver = "raw_exec"

      # The agent pauses its sandboxes first. The client's max_kill_timeout has to allow this long.
      kill_signal  = "SIGTERM"
      kill_timeout = "11m"

      config {
        command = var.program
        args = concat(
          ["serve", "--listen=${var.address}:${var.port}", "--state-dir=${var.state_dir}"],
          [for url in var.etcd : "--etcd=${url}"],
          [for flag, value in local.fleet : "--${flag}=${value}" if value != ""],
        )
      }

      env {
        XDG_CONFIG_HOME = var.config_home
        XDG_CACHE_HOME  = var.cache_home
      }

      template {
        destination = "secrets/environment"
        env         = true
        data        = <<-EOT
          {{ if nomadVarExists "nomad/jobs/mayfly" }}{{ with nomadVar "nomad/jobs/mayfly" }}
          {{ range .Tuples }}{{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}{{ end }}
        EOT
      }

      resources {
        cpu    = 500
        memory = var.memory_mb
      }
    }
  }
}
