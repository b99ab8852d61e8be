// The registry, the SMC, HID sensors and power sources.
#include <cstring>
#include <deque>

#include "apple/stand_in/activity.h"
#include "apple/stand_in/objects.h"

namespace stand_in {
namespace {

constexpr int kRefused = static_cast<int>(0xe00002c2);

struct Handle {
  std::string name;
  std::deque<std::string> remaining;  // of an iterator
};
std::map<uint32_t, Handle> handles;

uint32_t open_handle(Handle handle) {
  static uint32_t last = 1000;
  count_handle(+1);
  handles[++last] = std::move(handle);
  return last;
}

Handle* find_handle(uint32_t port, const char* function) {
  if (handles.contains(port)) return &handles[port];
  misuse(std::string(function) + " of a port that is not open");
  return nullptr;
}

int close_handle(uint32_t port, bool connection, const char* function) {
  enter(function);
  const Handle* handle = find_handle(port, function);
  if (!handle) return kRefused;
  if ((handle->name == "connection") != connection) misuse(std::string(function) + " of the wrong kind of port");
  handles.erase(port);
  count_handle(-1);
  return 0;
}

std::deque<std::string> drivers_of(const std::string& class_name) {
  if (class_name == "IOAccelerator") return {"gpu"};
  if (quirk("vm")) return {};
  if (class_name == "AppleSMC") return {"AppleSMCOther", "AppleSMCKeysEndpoint"};
  if (class_name == "AppleARMIODevice") return {"uart0", "pmgr-child", "pmgr"};
  return {};
}

Object* clock_table() {
  const uint32_t pairs[] = {0, 125, 400'000'000, 600, 1'400'000'000, 900, 1'300'000'000, 850};
  return make(Kind::data, std::string(reinterpret_cast<const char*>(pairs), sizeof pairs));
}

// A client's entry is named for its pid.
std::string entry_of(const GpuClient& client) { return "client " + std::to_string(client.pid); }

Object* property_of(const GpuClient& client, const std::string& key) {
  if (key == "IOUserClientCreator") return string("pid " + std::to_string(client.pid) + ", " + client.name);
  if (key != "AppUsage") return nullptr;
  std::vector<Object*> queues;
  for (const int64_t time : client.queue_times_ns) queues.push_back(dictionary({{"accumulatedGPUTime", number(time)}}));
  return array(queues);
}

Object* property_of(const std::string& entry, const std::string& key) {
  if (entry == "gpu" && key == "model") return string("Apple M0");
  if (entry == "gpu" && key == "gpu-core-count") return number(10);
  if (entry == "gpu" && key == "PerformanceStatistics") {
    return dictionary({{"Device Utilization %", number(gpu_utilization_percent())},
                       {"In use system memory", number(gpu_memory().in_use)},
                       {"Alloc system memory", number(gpu_memory().allocated)}});
  }
  if (entry == (quirk("m6") ? "pmgr-child" : "pmgr") && key == "voltage-states9") return clock_table();
  if (entry == "pmgr" && key == "voltage-states9") return make(Kind::data, std::string(8, '\0'));
  for (const GpuClient& client : gpu_clients()) {
    if (entry == entry_of(client)) return property_of(client, key);
  }
  return nullptr;
}

// Declared member by member, as its public users do, and so apart from the product's flat form.
struct SmcData {
  uint32_t key;
  struct {
    char major, minor, build, reserved;
    uint16_t release;
  } version;
  struct {
    uint16_t version, length;
    uint32_t cpu, gpu, memory;
  } limits;
  struct {
    uint32_t size, type;
    char attributes;
  } info;
  uint8_t result, status, command;
  uint32_t index;
  char bytes[32];
};

uint32_t code(std::string_view letters) {
  uint32_t code = 0;
  for (const char letter : letters) code = code << 8 | static_cast<uint8_t>(letter);
  return code;
}

std::string float_bytes(float value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

void answer_smc(const SmcData& request, SmcData& reply) {
  struct Key {
    uint32_t name, type;
    std::string bytes;
  };
  static const std::vector<Key> keys = {{code("#KEY"), code("ui32"), std::string("\0\0\0\5", 4)},
                                        {code("TSER"), code("ch8*"), "C02X"},
                                        {code("Tg05"), code("flt "), float_bytes(58)},
                                        {code("Tg0D"), code("flt "), float_bytes(62)},
                                        {code("Tp01"), code("flt "), float_bytes(90)}};
  if (request.command != 5 && request.command != 8 && request.command != 9) misuse("an SMC command that is no read");
  reply = {};
  reply.result = 132;
  for (size_t i = 0; i < keys.size() && !quirk("macos13"); ++i) {
    const Key& key = keys[i];
    if (request.command == 8 ? request.index != i : request.key != key.name) continue;
    if (request.command == 5 && request.info.size != key.bytes.size()) return;
    reply.result = 0;
    if (request.command == 8) reply.key = key.name;
    if (request.command == 9) reply.info = {static_cast<uint32_t>(key.bytes.size()), key.type, 0};
    if (request.command == 5) key.bytes.copy(reply.bytes, sizeof reply.bytes);
  }
}

}  // namespace

extern "C" {

uint32_t mach_task_self_ = 515;

Object* IOServiceMatching(const char* name) {
  if (Object * result; creation_fails(__func__, result)) return result;
  return dictionary({{"IOProviderClass", string(name)}});
}

int IOServiceGetMatchingServices(uint32_t, Object* matching, uint32_t* iterator) {
  if (!is(matching, Kind::dictionary, __func__)) return kRefused;
  const std::deque<std::string> drivers = drivers_of(member(matching, "IOProviderClass")->text);
  release(matching);
  if (fails(__func__)) return kRefused;
  *iterator = drivers.empty() ? 0 : open_handle({"iterator", drivers});
  return 0;
}

int IORegistryEntryGetChildIterator(uint32_t entry, const char* plane, uint32_t* iterator) {
  if (fails(__func__) || !find_handle(entry, __func__) || std::strcmp(plane, "IOService") != 0) return kRefused;
  std::deque<std::string> children;
  for (const GpuClient& client : gpu_clients()) children.push_back(entry_of(client));
  children.insert(children.begin() + 1, "not a client");
  *iterator = open_handle({"iterator", children});
  return 0;
}

uint32_t IOIteratorNext(uint32_t port) {
  Handle* iterator = fails(__func__) ? nullptr : find_handle(port, __func__);
  if (!iterator || iterator->remaining.empty()) return 0;
  const uint32_t entry = open_handle({iterator->remaining.front()});
  iterator->remaining.pop_front();
  return entry;
}

int IOObjectRelease(uint32_t port) { return close_handle(port, false, __func__); }
int IOServiceClose(uint32_t port) { return close_handle(port, true, __func__); }

int IORegistryEntryGetName(uint32_t port, char* name) {
  const Handle* entry = fails(__func__) ? nullptr : find_handle(port, __func__);
  if (entry) std::strncpy(name, entry->name.c_str(), 127)[127] = '\0';
  return entry ? 0 : kRefused;
}

int IORegistryEntryGetRegistryEntryID(uint32_t port, uint64_t* id) {
  const Handle* entry = fails(__func__) ? nullptr : find_handle(port, __func__);
  if (entry) *id = 0x100000000 + entry->name.size();
  return entry ? 0 : kRefused;
}

Object* IORegistryEntryCreateCFProperty(uint32_t port, Object* key, Object*, uint32_t) {
  if (Object * result; creation_fails(__func__, result)) return result;
  const Handle* entry = find_handle(port, __func__);
  return entry && is(key, Kind::string, __func__) ? property_of(entry->name, key->text) : nullptr;
}

int IOServiceOpen(uint32_t port, uint32_t task, uint32_t type, uint32_t* connection) {
  const Handle* entry = fails(__func__) ? nullptr : find_handle(port, __func__);
  if (!entry || entry->name != "AppleSMCKeysEndpoint" || task != mach_task_self_ || type != 0) return kRefused;
  *connection = open_handle({"connection"});
  return 0;
}

int IOConnectCallStructMethod(uint32_t port, uint32_t selector, const void* in, size_t in_size, void* out,
                              size_t* out_size) {
  if (fails(__func__) || !find_handle(port, __func__)) return kRefused;
  if (selector != 2 || in_size != sizeof(SmcData) || *out_size != sizeof(SmcData)) return kRefused;
  answer_smc(*static_cast<const SmcData*>(in), *static_cast<SmcData*>(out));
  return 0;
}

Object* IOHIDEventSystemClientCreate(Object*) {
  if (Object * result; creation_fails(__func__, result)) return result;
  return make(Kind::opaque, "hid client");
}

void IOHIDEventSystemClientSetMatching(Object* client, Object* matching) {
  if (fails(__func__) || !is_opaque(client, "hid client", __func__) || !is(matching, Kind::dictionary, __func__))
    return;
  const Object *page = member(matching, "PrimaryUsagePage"), *usage = member(matching, "PrimaryUsage");
  client->number = page && usage && page->number == 0xff00 && usage->number == 5 && !quirk("vm");
}

Object* IOHIDEventSystemClientCopyServices(Object* client) {
  if (Object * result; creation_fails(__func__, result)) return result;
  if (!is_opaque(client, "hid client", __func__) || !client->number) return nullptr;
  return array({make(Kind::opaque, "hid service", 60), make(Kind::opaque, "hid service", 30)});
}

Object* IOHIDServiceClientCopyProperty(Object* service, Object* key) {
  if (Object * result; creation_fails(__func__, result)) return result;
  if (!is_opaque(service, "hid service", __func__) || !is(key, Kind::string, __func__)) return nullptr;
  return key->text == "Product" ? string(service->number == 60 ? "GPU MTR Temp Sensor1" : "NAND CH0 temp") : nullptr;
}

Object* IOHIDServiceClientCopyEvent(Object* service, int64_t type, intptr_t, int64_t) {
  autorelease();
  if (Object * result; creation_fails(__func__, result)) return result;
  return is_opaque(service, "hid service", __func__) && type == 15 ? make(Kind::opaque, "event", service->number)
                                                                   : nullptr;
}

double IOHIDEventGetFloatValue(Object* event, int64_t field) {
  return !fails(__func__) && is_opaque(event, "event", __func__) && field == 0xf0000
             ? static_cast<double>(event->number)
             : 0;
}

Object* IOPSCopyPowerSourcesInfo() {
  autorelease();
  if (Object * result; creation_fails(__func__, result)) return result;
  Object* sources = make(Kind::opaque, "power sources");
  sources->items = {string(is_strained() ? "Battery Power" : "AC Power")};
  return sources;
}

Object* IOPSGetProvidingPowerSourceType(Object* sources) {
  if (Object * result; lookup_fails(__func__, result)) return result;
  return is_opaque(sources, "power sources", __func__) ? sources->items[0] : nullptr;
}

}  // extern "C"
}  // namespace stand_in
