// Package promises holds no code, only the tests that try the library's promises on inputs that nobody listed:
// random nodes, races, crashes, leaks, scale and confinement. docs/safety.md says which test holds which promise.
//
// They are short by default. UNSTICK_SOAK=1 runs them at full length.
package promises
