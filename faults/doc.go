// Package faults tests inkanstore's guarantees under load, crashes and broken
// links. It is a module of its own so that apps do not inherit its dependencies.
//
// Tests that kill or reconfigure a server start their own. The others use
// those in INKAN_TEST_DSN and INKAN_TEST_POSTGRES_DSN. The -short flag leaves out
// the failovers and the soaks.
//
//	INKAN_FAULTS_SEED  seeds the load and the property tests; the default is 1
//	INKAN_FAULTS_SOAK  is how long the soak lasts; the default is 3m
package faults
