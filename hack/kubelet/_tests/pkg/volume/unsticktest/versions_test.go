package unsticktest

import "reflect"

// invoke calls a function whose parameters differ between versions of Kubernetes. It leaves out
// each argument that does not fit, and gives zero to the parameters that are left over.
func invoke(function any, args ...any) []reflect.Value {
	f := reflect.ValueOf(function)
	var in []reflect.Value
	for _, arg := range args {
		if len(in) < f.Type().NumIn() && reflect.TypeOf(arg).AssignableTo(f.Type().In(len(in))) {
			in = append(in, reflect.ValueOf(arg))
		}
	}
	for len(in) < f.Type().NumIn() {
		in = append(in, reflect.Zero(f.Type().In(len(in))))
	}
	return f.Call(in)
}
