package worker

// Local returns the one value that a bundle has for key, which starts as the
// zero value. It lets fused steps pass something that their elements do not carry.
func Local[T any](b *Bundle, key string) *T {
	if value, ok := b.locals[key]; ok {
		return value.(*T)
	}
	if b.locals == nil {
		b.locals = map[string]any{}
	}
	value := new(T)
	b.locals[key] = value
	return value
}
