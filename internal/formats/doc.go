// Package formats holds only a test: what earlier releases stored must still open.
//
// The rows in testdata were made by running each release's own code, with the
// make.sh beside them. Never edit them to make a test pass.
package formats
