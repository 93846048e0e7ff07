// Drives a VM with Firecracker's Go SDK and its defaults: the SDK runs "firecracker" from PATH, with
// the guest's console on our stdin and stdout. Every file is in the current folder.
//
//	sdk_client boot KERNEL IMAGE   boots; on SIGUSR1, pauses, saves and stops the VM
//	sdk_client restore             loads that snapshot, resumes it, and waits for the guest to end
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func start(ctx context.Context, config sdk.Config, options ...sdk.Opt) *sdk.Machine {
	config.SocketPath = "api.sock"
	config.VMID = "from-the-sdk"
	config.LogPath = "log"
	config.LogLevel = "Info"
	config.MetricsPath = "metrics"
	machine, err := sdk.NewMachine(ctx, config, options...)
	must(err)
	must(machine.Start(ctx))
	return machine
}

func expectState(ctx context.Context, machine *sdk.Machine, state string) {
	info, err := machine.DescribeInstanceInfo(ctx)
	must(err)
	if *info.State != state {
		log.Fatalf("the VM is %s, not %s", *info.State, state)
	}
}

func boot(ctx context.Context, kernel, image string) {
	timeToSave := make(chan os.Signal, 1)
	signal.Notify(timeToSave, syscall.SIGUSR1)
	machine := start(ctx, sdk.Config{
		KernelImagePath: kernel,
		KernelArgs:      "console=ttyS0 quiet reboot=k panic=-1 init=/bin/sh",
		Drives:          sdk.DrivesBuilder{}.WithRootDrive(image, sdk.WithReadOnly(true)).Build(),
		MachineCfg: models.MachineConfiguration{
			VcpuCount: sdk.Int64(2), MemSizeMib: sdk.Int64(128), Smt: sdk.Bool(false)},
		NetworkInterfaces: []sdk.NetworkInterface{{StaticConfiguration: &sdk.StaticNetworkConfiguration{
			HostDevName: "tap0", MacAddress: "06:00:00:00:00:2a"}}},
	})
	expectState(ctx, machine, "Running")
	<-timeToSave
	must(machine.PauseVM(ctx))
	expectState(ctx, machine, "Paused")
	must(machine.CreateSnapshot(ctx, "memory", "state"))
	must(machine.StopVMM())
	log.Print("stopped: ", machine.Wait(ctx))
}

func restore(ctx context.Context) {
	machine := start(ctx, sdk.Config{}, sdk.WithSnapshot("memory", "state"))
	expectState(ctx, machine, "Paused")
	must(machine.ResumeVM(ctx))
	must(machine.Wait(ctx))
}

func main() {
	if os.Args[1] == "boot" {
		boot(context.Background(), os.Args[2], os.Args[3])
	} else {
		restore(context.Background())
	}
}
