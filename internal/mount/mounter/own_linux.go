package mounter

import (
	"reflect"
	"strings"

	mount "k8s.io/mount-utils"
)

// Own returns the Config of our mounter if that is what m is, bare or in a SafeFormatAndMount, or if m is nil.
// Any other wrapper may have its own Unmount, and counts as foreign.
func Own(m mount.Interface) (config Config, own bool) {
	switch m := m.(type) {
	case nil:
		return Config{}, true
	case *mount.SafeFormatAndMount:
		return Own(m.Interface)
	}
	// A driver's wrapper gets all the methods of what it embeds, so only the type's package tells the two apart.
	value := reflect.ValueOf(m)
	if value.Kind() != reflect.Pointer || value.IsNil() || value.Type().Elem().PkgPath() != publicPackage {
		return Config{}, false
	}
	if public, isMounter := m.(interface{ embeddedConfig() Config }); isMounter {
		return public.embeddedConfig(), true
	}
	if upstream := reflect.TypeFor[*mount.SafeFormatAndMount](); value.CanConvert(upstream) {
		return Own(value.Convert(upstream).Interface().(*mount.SafeFormatAndMount))
	}
	return Config{}, false
}

// publicPackage declares Mounter and SafeFormatAndMount, so that go doc shows their methods. It cannot be imported from here.
var publicPackage = strings.TrimSuffix(reflect.TypeFor[Config]().PkgPath(), "internal/mount/mounter") + "mountutil"

// embeddedConfig becomes a method of mountutil.Mounter, which embeds a Config.
func (c Config) embeddedConfig() Config { return c }
