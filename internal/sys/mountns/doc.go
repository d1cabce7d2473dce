// Package mountns gives one thread a mount namespace of its own, in which it can take mounts apart unseen.
package mountns
