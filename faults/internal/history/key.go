package history

// Value is what a key holds. The zero Value is a missing key.
type Value struct {
	Found bool
	N     int64
}

// Key is the state of one key. TTLs are whole hours, so that none runs out in
// a test, and 0 is no expiry.
type Key struct {
	Value
	Hours int
}

// Get read a value.
type Get struct{ Got Value }

// TTL read how long a key has left.
type TTL struct {
	Found bool
	Hours int
}

// Set wrote a value.
type Set struct {
	N     int64
	Hours int
}

// Delete removed the key.
type Delete struct{}

// Add tried to write a missing key. If Unknown, nobody heard whether it did.
type Add struct {
	Set
	Added, Unknown bool
}

// Replace tried to write a live key. If Unknown, nobody heard whether it did.
type Replace struct {
	Set
	Replaced, Unknown bool
}

// Expire tried to give a live key a TTL. If Unknown, nobody heard whether it did.
type Expire struct {
	Hours          int
	Found, Unknown bool
}

// Take read a value and removed it. If Unknown, nobody heard which.
type Take struct {
	Got     Value
	Unknown bool
}

// Increment added to a count, by that call or by Update. Hours is for a missing
// key. If Unknown, nobody heard the sum.
type Increment struct {
	By, Sum int64
	Hours   int
	Unknown bool
}

// Step implements [Call].
func (c Get) Step(k Key) (Key, bool) { return k, c.Got == k.Value }

// Step implements [Call].
func (c TTL) Step(k Key) (Key, bool) { return k, c == TTL{k.Found, k.Hours} }

// Step implements [Call].
func (c Set) Step(Key) (Key, bool) { return Key{Value{true, c.N}, c.Hours}, true }

// Step implements [Call].
func (Delete) Step(Key) (Key, bool) { return Key{}, true }

// Step implements [Call].
func (c Add) Step(k Key) (Key, bool) { return c.stepIf(!k.Found, k), c.Unknown || c.Added != k.Found }

// Step implements [Call].
func (c Replace) Step(k Key) (Key, bool) {
	return c.stepIf(k.Found, k), c.Unknown || c.Replaced == k.Found
}

func (c Set) stepIf(condition bool, k Key) Key {
	if condition {
		k, _ = c.Step(k)
	}
	return k
}

// Step implements [Call].
func (c Expire) Step(k Key) (Key, bool) {
	return Set{k.N, c.Hours}.stepIf(k.Found, k), c.Unknown || c.Found == k.Found
}

// Step implements [Call].
func (c Take) Step(k Key) (Key, bool) { return Key{}, c.Unknown || c.Got == k.Value }

// Step implements [Call].
func (c Increment) Step(k Key) (Key, bool) {
	k = Set{0, c.Hours}.stepIf(!k.Found, k)
	k.N += c.By
	return k, c.Unknown || c.Sum == k.N
}
