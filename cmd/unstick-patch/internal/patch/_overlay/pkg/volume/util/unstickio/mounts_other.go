//go:build !linux

package unstickio

import "os"

func mountsOnTheWay(string) string { return "" }

func isForeignMount(*os.File, string) bool { return false }
